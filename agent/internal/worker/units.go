package worker

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const unitTimeout = 20 * time.Second

// UnitStopper stops the operator's monitoring agents while a card is reset, and starts them again when no card needs that any more.
// What it has stopped is noted in a file first, so that a crash does not leave a unit stopped.
type UnitStopper struct {
	host  Host
	mutex sync.Mutex
	steps int // under way
}

// NewUnitStopper starts the units that an earlier daemon left stopped.
func NewUnitStopper(host Host) *UnitStopper {
	u := &UnitStopper{host: host}
	u.startAll()
	return u
}

func (u *UnitStopper) marker() string { return filepath.Join(u.host.RunDir, "stopped-units") }

func (u *UnitStopper) stopped() []string {
	text, _ := os.ReadFile(u.marker())
	return strings.Fields(string(text))
}

func (u *UnitStopper) whileStopped(units []string, step func() error) error {
	if len(units) == 0 || !u.host.systemd().Running() {
		return step()
	}
	defer u.end()
	if err := u.begin(units); err != nil {
		return err
	}
	return step()
}

func (u *UnitStopper) begin(units []string) error {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.steps++
	ctx, cancel := context.WithTimeout(context.Background(), unitTimeout)
	defer cancel()
	active, err := u.host.systemd().Active(ctx, units)
	if err != nil {
		return err
	}
	if err := writeMarker(u.marker(), []byte(strings.Join(append(u.stopped(), active...), "\n"))); err != nil {
		return err
	}
	var errs []error
	for _, unit := range active {
		slog.Info("stopping a unit while a card is reset", "unit", unit)
		errs = append(errs, u.host.systemd().Stop(ctx, unit))
	}
	return errors.Join(errs...)
}

func (u *UnitStopper) end() {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.steps--
	if u.steps == 0 {
		u.startAll()
	}
}

// startAll keeps the note if a unit cannot be started, so that it is tried again.
func (u *UnitStopper) startAll() {
	ctx, cancel := context.WithTimeout(context.Background(), unitTimeout)
	defer cancel()
	var errs []error
	for _, unit := range slices.Backward(u.stopped()) {
		errs = append(errs, u.host.systemd().Start(ctx, unit))
	}
	if err := errors.Join(errs...); err != nil {
		slog.Error("cannot start the units that were stopped for a reset", "units", u.stopped(), "error", err)
		return
	}
	_ = os.Remove(u.marker())
}
