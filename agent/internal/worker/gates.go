package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/devnode"
)

// gate is who may open one capability, and on which device that was set: a new instance can have the ids of an old one.
type gate struct {
	uids   []int
	device string
}

// syncGates opens each leased instance to its holders alone, and gives the others their default back.
func (w *Worker) syncGates(tenants []ledger.Tenant, capabilities [][]devnode.Capability) error {
	wanted := map[devnode.Capability]gate{}
	for i, tenant := range tenants {
		for _, capability := range capabilities[i] {
			wanted[capability] = gate{append(wanted[capability].uids, tenant.UID), tenant.Device}
		}
	}
	var errs []error
	for capability := range w.gates {
		if _, stays := wanted[capability]; stays {
			continue
		}
		if err := w.nodes.Restore(capability); err != nil {
			errs = append(errs, err)
		} else {
			delete(w.gates, capability)
		}
	}
	for capability := range wanted {
		if _, listed := w.gates[capability]; !listed {
			w.gates[capability] = gate{} // on the list before it is changed
		}
	}
	if err := w.saveGates(); err != nil {
		return err
	}
	for capability, want := range wanted {
		if have := w.gates[capability]; have.device == want.device && slices.Equal(have.uids, want.uids) {
			continue
		}
		if err := w.nodes.Restrict(capability, want.uids); err != nil {
			errs = append(errs, err)
		} else {
			w.gates[capability] = want
		}
	}
	return errors.Join(errs...)
}

// marker returns a file that notes a change to the card for the next daemon to undo. Like the change, it is gone after a reboot.
func (w *Worker) marker(name string) string {
	return filepath.Join(w.host.RunDir, "cards", w.card.UUID+"."+name)
}

func writeMarker(path string, content []byte) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path))
}

func (w *Worker) saveGates() error {
	if len(w.gates) == 0 {
		_ = os.Remove(w.marker("gates"))
		return nil
	}
	text, _ := json.Marshal(slices.Collect(maps.Keys(w.gates)))
	return writeMarker(w.marker("gates"), text)
}

func (w *Worker) loadGates() {
	var capabilities []devnode.Capability
	text, _ := os.ReadFile(w.marker("gates"))
	_ = json.Unmarshal(text, &capabilities)
	w.gates = map[devnode.Capability]gate{}
	for _, capability := range capabilities {
		w.gates[capability] = gate{}
	}
}
