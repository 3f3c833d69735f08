package systemd

import (
	"context"

	sddbus "github.com/coreos/go-systemd/v22/dbus"
)

// Active returns those of the units that are running.
func (m Manager) Active(ctx context.Context, units []string) ([]string, error) {
	conn, err := m.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	statuses, err := conn.ListUnitsByNamesContext(ctx, units)
	var active []string
	for _, status := range statuses {
		if status.ActiveState == "active" || status.ActiveState == "activating" {
			active = append(active, status.Name)
		}
	}
	return active, err
}

// Stop stops a unit, and waits until it has.
func (m Manager) Stop(ctx context.Context, unit string) error {
	return m.runJob(ctx, "stopping "+unit, func(conn *sddbus.Conn, done chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, unit, "replace", done)
	})
}

// Start asks for a unit to be started. It does not wait, since a monitoring agent can take minutes to come up.
func (m Manager) Start(ctx context.Context, unit string) error {
	conn, err := m.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// This clears the count of recent starts, past which systemd would refuse another. It fails for a unit that has no count.
	_ = conn.ResetFailedUnitContext(ctx, unit)
	_, err = conn.StartUnitContext(ctx, unit, "replace", nil)
	return err
}
