package worker

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/mps"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// pool is the MPS daemon of one device, with the leases that it has been prepared for.
type pool struct {
	*mps.Monitor
	admitted map[mps.Limits]map[string]string
}

func newPool(daemon *mps.Daemon) *pool {
	return &pool{&mps.Monitor{Daemon: daemon}, map[mps.Limits]map[string]string{}}
}

func (h Host) mpsBase(card string) string {
	return filepath.Join(h.RunDir, "mps", card[:min(len(card), 12)])
}

// mpsDir is flat, to keep socket paths short; the card's name starts it, so that its worker finds it again.
func (h Host) mpsDir(card, device string) string {
	return h.mpsBase(card) + "." + device[max(0, len(device)-6):]
}

func (w *Worker) adoptPools() {
	w.pools = map[string]*pool{}
	dirs, _ := filepath.Glob(w.host.mpsBase(w.card.UUID) + ".*")
	for _, dir := range dirs {
		if daemon, err := mps.Adopt(dir); err == nil {
			w.pools[daemon.Device] = newPool(daemon)
		}
	}
}

func (w *Worker) syncMPS(op ledger.Admit, admissions []ledger.Admission) error {
	tenants := map[string][]int{} // by device: indexes into op.Tenants
	if op.StandingMPS {
		tenants[w.card.UUID] = nil
	}
	for i, tenant := range op.Tenants {
		if tenant.Isolation == ledger.MPS {
			tenants[tenant.Device] = append(tenants[tenant.Device], i)
		}
	}
	var errs []error
	for device := range w.pools {
		if _, wanted := tenants[device]; !wanted {
			errs = append(errs, w.stopPool(device))
		}
	}
	for device, indexes := range tenants {
		errs = append(errs, w.servePool(device, op, indexes, admissions))
	}
	if !op.HandsOff {
		errs = append(errs, w.syncComputeMode())
	}
	return errors.Join(errs...)
}

func (w *Worker) hasClient(device string) bool {
	return slices.ContainsFunc(w.state.Processes, func(p gpu.Process) bool { return p.ViaMPS && p.Device == device })
}

func (w *Worker) stopPool(device string) error {
	if w.hasClient(device) {
		return errors.New("MPS is not stopped while a process with no lease uses it")
	}
	w.pools[device].Stop()
	delete(w.pools, device)
	return nil
}

func (w *Worker) servePool(device string, op ledger.Admit, indexes []int, admissions []ledger.Admission) error {
	var uids []int
	leases := map[string]bool{}
	for _, i := range indexes {
		uids, leases[op.Tenants[i].Lease] = append(uids, op.Tenants[i].UID), true
	}
	p, err := w.runningPool(device, uids, op.HandsOff)
	if err == nil {
		p.Dismiss(func(lease string) bool { return leases[lease] })
		err = p.OpenTo(uids)
	}
	admitted := map[mps.Limits]map[string]string{}
	for _, i := range indexes {
		tenant, admission := op.Tenants[i], &admissions[i]
		if admission.Err = err; err != nil {
			continue
		}
		limits := mps.Limits{Lease: tenant.Lease, UID: tenant.UID, MemoryMiB: tenant.MemoryMiB, ComputePercent: tenant.ComputePercent}
		if admission.Env, admission.Err = p.admitted[limits], p.Serves(tenant.UID); admission.Env == nil && admission.Err == nil {
			admission.Env, admission.Err = p.Admit(limits)
		}
		if admission.Err == nil {
			admitted[limits] = admission.Env
		}
	}
	if err == nil {
		p.admitted = admitted
	}
	return err
}

// runningPool returns the device's daemon in good health, after starting or restarting it if need be.
func (w *Worker) runningPool(device string, uids []int, handsOff bool) (*pool, error) {
	uid := os.Getuid()
	if len(uids) > 0 {
		uid = uids[0]
	}
	if old := w.pools[device]; old != nil {
		if old.Problem() == "" && (!old.SingleUser || len(uids) == 0 || slices.Contains(uids, old.UID)) {
			return old, nil
		}
		old.Kill()
		// Whoever took the card while the server was down would keep the new one out.
		if device == w.card.UUID && !handsOff {
			_ = w.restoreComputeMode()
		}
	}
	daemon, err := mps.Start(w.host.mpsDir(w.card.UUID, device), device, uid)
	if err != nil {
		return nil, err
	}
	w.pools[device] = newPool(daemon)
	return w.pools[device], nil
}

// syncComputeMode shuts the door on processes that bypass MPS, and opens it again when the card leaves MPS.
func (w *Worker) syncComputeMode() error {
	if p := w.pools[w.card.UUID]; p == nil || p.Problem() != "" {
		return w.restoreComputeMode()
	}
	// A card that someone else is using keeps its mode; the watchdog covers for it.
	if w.state.Display || slices.ContainsFunc(w.state.Processes, func(p gpu.Process) bool { return !p.ViaMPS }) {
		return nil
	}
	if isDefault, err := w.device.InDefaultComputeMode(); err != nil || !isDefault {
		return err
	}
	if err := writeMarker(w.marker("exclusive"), nil); err != nil {
		return err
	}
	if err := w.device.SetExclusive(true); !errors.Is(err, gpu.ErrNotSupported) {
		return err
	}
	return os.Remove(w.marker("exclusive"))
}

func (w *Worker) restoreComputeMode() error {
	if _, err := os.Stat(w.marker("exclusive")); err != nil {
		return nil // the mode is not of our making
	}
	if err := w.device.SetExclusive(false); err != nil && !errors.Is(err, gpu.ErrNotSupported) {
		return fmt.Errorf("putting the compute mode back: %w", err)
	}
	return os.Remove(w.marker("exclusive"))
}

func (w *Worker) poolStates() map[string]gpu.MPS {
	states := map[string]gpu.MPS{}
	for device, p := range w.pools {
		if w.hasClient(device) {
			p.NoteClient()
		}
		state := gpu.MPS{Version: 2, Problem: p.Problem()}
		if p.V3 {
			state.Version = 3
		}
		states[device] = state
	}
	return states
}

func (w *Worker) isServer(process proc.ID) bool {
	for _, p := range w.pools {
		if p.IsServer(process) {
			return true
		}
	}
	return false
}

// Send delivers a signal. An MPS client's work is taken off the card first if the signal will end it.
func (h Host) Send(signal ledger.Signal) {
	process := signal.Process
	if process.ViaMPS && process.Alive() && (!signal.Checkpoint || !process.Catches(signal.Signal)) {
		daemon, err := mps.Adopt(h.mpsDir(process.Card, process.Device))
		if err == nil {
			err = daemon.Terminate(process.PID)
		}
		if err != nil {
			slog.Warn("cannot take a client off MPS before it is signalled", "pid", process.PID, "error", err)
		}
	}
	slog.Info("signalling a process", "pid", process.PID, "command", process.Command, "signal", signal.Signal.String())
	if err := process.Signal(signal.Signal); err != nil && !errors.Is(err, proc.ErrGone) {
		slog.Warn("cannot signal a process", "pid", process.PID, "error", err)
	}
}
