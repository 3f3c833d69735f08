// Package worker carries out the ledger's orders on one card.
package worker

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/devnode"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/mig"
	"github.com/fracgpu/fracgpu/internal/mps"
	"github.com/fracgpu/fracgpu/internal/nvml"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Host is what all workers share.
type Host struct {
	Root   string
	RunDir string // beside the socket, so clients see it under the same path
}

// Worker makes the slow calls for one card. It is not safe for concurrent use.
type Worker struct {
	host   Host
	device *nvml.Device
	card   gpu.Card
	mig    *mig.Card // nil on a card without MIG

	state  gpu.State
	stale  bool // the last look failed, so a quick one has nothing to build on
	users  map[int]string
	listed []gpu.Process // by the last look, MPS servers too
	watch  proc.Watch

	shown     atomic.Pointer[gpu.State] // the last look, for the sampler
	meter     *nvml.Meter
	meterLock sync.Mutex // guards the meter's event set

	nodes        devnode.Tree
	gates        map[devnode.Capability]gate
	gateFile     *os.File // their marker, while that is whole and lists them all
	majors       devnode.Majors
	capabilities map[seat][]devnode.Capability
	pools        map[string]*pool // by device
}

// Open finds out what the card at index is. It blocks while the card hangs.
func Open(host Host, library *nvml.Library, index int) (*Worker, error) {
	device, err := library.Device(index)
	if err != nil {
		return nil, err
	}
	card, err := device.Describe()
	if err != nil {
		return nil, err
	}
	card.NUMANode = numaNode(host.Root, card.BusID)
	if !card.VGPU {
		card.Fraction = 1
	}
	w := &Worker{host: host, device: device, card: card, stale: true, users: map[int]string{}, nodes: devnode.Tree{Root: host.Root}}
	w.meter, w.capabilities = device.NewMeter(), map[seat][]devnode.Capability{}
	w.meter.Subscribe()
	w.loadGates()
	w.adoptPools()
	if card.MIGCapable {
		w.mig = mig.New(device, card.MemoryMiB)
	}
	return w, nil
}

// Card returns what does not change about the card.
func (w *Worker) Card() gpu.Card { return w.card }

func numaNode(root, busID string) int {
	// NVML writes the PCI domain with eight digits, sysfs with four.
	address := strings.ToLower(strings.TrimPrefix(busID, "0000"))
	text, _ := os.ReadFile(filepath.Join(root, "sys/bus/pci/devices", address, "numa_node"))
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return node
	}
	return -1
}

// Do carries out one step, and then looks at the card.
func (w *Worker) Do(op ledger.Op) ledger.Result {
	result := ledger.Result{Card: w.card.UUID}
	switch op := op.(type) {
	case ledger.Look:
		result.Quick = op.Quick
	case ledger.Admit:
		result.Admissions, result.Err = w.admit(op)
		// Setting a new tenant's gates has just shown that its instance is still there.
		result.Quick = op.Quick && w.state.MIG && !op.HandsOff && result.Err == nil &&
			!slices.ContainsFunc(result.Admissions, func(a ledger.Admission) bool { return a.Err != nil || a.Caveat != nil })
	case ledger.SwitchMIG:
		result.Err = w.switchMIG(op.On)
	case ledger.Build:
		if op.New {
			result.Err = w.mig.Create(op.ProfileID, op.Start, op.Computes)
		} else {
			result.Err = w.mig.Extend(op.ProfileID, op.Start, op.Computes)
		}
	case ledger.Destroy:
		result.Err = w.mig.Destroy(op.ProfileID, op.Start)
	}
	if result.LookErr = w.look(result.Quick); result.LookErr == nil {
		state := w.state
		result.State = &state
		w.shown.Store(&state)
	}
	return result
}

// switchMIG looks once more first: the ledger's picture is a moment old, and a switch can reset the card.
func (w *Worker) switchMIG(on bool) error {
	if err := w.look(false); err != nil {
		return err
	}
	if w.state.Display || len(w.state.Processes)+len(w.state.Instances) > 0 {
		return fmt.Errorf("the card is not empty: %w", gpu.ErrInUse)
	}
	w.meterLock.Lock()
	defer w.meterLock.Unlock()
	w.meter.Unsubscribe()
	defer w.meter.Subscribe()
	return w.mig.SetMode(on)
}

func (w *Worker) look(quick bool) (err error) {
	state := w.state
	if !quick || w.stale {
		var minorErr, displayErr, migErr, licenceErr error
		if w.card.VGPU {
			state.Unlicensed, licenceErr = w.device.Unlicensed()
		}
		if w.mig != nil {
			migErr = w.mig.Read(&state)
		}
		state.MPSInstalled, w.majors = mps.Installed(), w.nodes.Majors()
		state.Minor, minorErr = w.device.Minor()
		state.Display, displayErr = w.device.DrivesDisplay()
		err = cmp.Or(migErr, minorErr, displayErr, licenceErr)
		// The links are down while MIG is on, so the last ones seen stand for them.
		if err == nil && !state.MIG && (w.stale || w.state.MIG) {
			state.Links = w.device.Links()
		}
	}
	if err == nil {
		state.MPS = w.poolStates()
		state.Processes, err = w.processes(state, quick && !w.stale)
	}
	if w.stale = err != nil; err == nil {
		if !quick && !reflect.DeepEqual(state.Instances, w.state.Instances) {
			clear(w.capabilities)
		}
		w.state = state
	}
	return err
}
