package worker

import (
	"bytes"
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
	listed := len(w.gates)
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
	shrunk := len(w.gates) < listed
	var added []devnode.Capability
	for capability := range wanted {
		if _, listed := w.gates[capability]; !listed {
			w.gates[capability], added = gate{}, append(added, capability) // on the list before it is changed
		}
	}
	if err := w.saveGates(added, shrunk); err != nil {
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

// forgetLostGates notes the gates that no longer stand, so that they are set again, and reports whether there are any.
// Another tool can replace an instance between two looks with one that has the same ids and the same UUID.
func (w *Worker) forgetLostGates() bool {
	lost := false
	for capability, have := range w.gates {
		if have.device != "" && !w.nodes.Restricted(capability) {
			w.gates[capability] = gate{}
			lost = true
		}
	}
	return lost
}

// marker returns a file that notes a change to the card for the next daemon to undo. Like the change, it is gone after a reboot.
func (w *Worker) marker(name string) string {
	return filepath.Join(w.host.RunDir, "cards", w.card.UUID+"."+name)
}

// writeMarker does not sync, since a marker need not outlast the boot.
func writeMarker(path string, content []byte) error {
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", content, 0o600)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// saveGates keeps the marker, which is a series of JSON lists. A request waits for
// an addition, so that is appended, which is quicker than a new file.
func (w *Worker) saveGates(added []devnode.Capability, shrunk bool) error {
	path := w.marker("gates")
	if w.gateFile == nil && len(added) > 0 && len(added) == len(w.gates) { // there is no older entry to lose
		w.gateFile, _ = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if w.gateFile != nil {
		if !shrunk && (len(added) == 0 || json.NewEncoder(w.gateFile).Encode(added) == nil) {
			return nil
		}
		_, w.gateFile = w.gateFile.Close(), nil
	}
	if len(w.gates) == 0 {
		_ = os.Remove(path)
		return nil
	}
	text, _ := json.Marshal(slices.Collect(maps.Keys(w.gates)))
	if err := writeMarker(path, text); err != nil {
		return err
	}
	w.gateFile, _ = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	return nil
}

func (w *Worker) loadGates() {
	w.gates = map[devnode.Capability]gate{}
	text, _ := os.ReadFile(w.marker("gates"))
	for lists := json.NewDecoder(bytes.NewReader(text)); ; {
		var capabilities []devnode.Capability
		if lists.Decode(&capabilities) != nil {
			return
		}
		for _, capability := range capabilities {
			w.gates[capability] = gate{}
		}
	}
}
