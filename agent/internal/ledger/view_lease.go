package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// State is where a lease is in its life. These words are part of the API.
type State string

// The states.
const (
	StatePlanned   State = "planned"
	StateQueued    State = "queued"
	StatePreparing State = "preparing"
	StateActive    State = "active"
	StateRestoring State = "restoring"
	StateEnding    State = "ending"
	StateEnded     State = "ended"
)

// LeaseView is a lease at one moment. It shares nothing that the ledger will change.
type LeaseView struct {
	Lease
	State     State
	Detail    string
	Devices   []DeviceView
	Borrowing bool
	Position  int    // in the queue
	Note      string // the last thing that was done to its processes
}

// Nodes returns the device nodes of all of the lease's shares.
func (v LeaseView) Nodes() []gpu.Node {
	var nodes []gpu.Node
	for _, device := range v.Devices {
		for _, node := range device.Nodes {
			if !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// DeviceView is one share of a lease.
type DeviceView struct {
	Grant
	GPU       int
	Model     string
	Processes []gpu.Process
	Healthy   bool
	Watched   bool // its card answers, so Processes is current
	Activity  float64
	Measured  bool // Activity is
}

// UsedMiB sums the memory of the share's processes.
func (d DeviceView) UsedMiB() int { return memoryOf(d.Processes) }

func memoryOf(processes []gpu.Process) int {
	sum := 0
	for _, process := range processes {
		sum += process.MemoryMiB
	}
	return sum
}

// Lease returns one lease, also when it has recently ended.
func (l *Ledger) Lease(id string) (LeaseView, bool) {
	if le := l.byID[id]; le != nil {
		return l.viewOf(le), true
	}
	for _, past := range slices.Backward(l.ended) {
		if past.ID == id {
			return past, true
		}
	}
	return LeaseView{}, false
}

// LeaseOfRequest returns the lease that a user's request id stands for.
func (l *Ledger) LeaseOfRequest(uid int, requestID string) (LeaseView, bool) {
	if found := l.byRequestID(uid, requestID); len(found) > 0 {
		return l.viewOf(found[0]), true
	}
	return LeaseView{}, false
}

// Queue returns the leases that wait for room.
func (l *Ledger) Queue() []LeaseView {
	views := l.viewsOf(slices.DeleteFunc(slices.Clone(l.leases), func(le *lease) bool { return len(le.holds) > 0 }))
	slices.SortStableFunc(views, func(a, b LeaseView) int { return cmp.Compare(a.Position, b.Position) })
	return views
}

// Leases returns the granted leases, oldest first.
func (l *Ledger) Leases() []LeaseView { return l.viewsOf(l.grantedLeases()) }

func (l *Ledger) grantedLeases() []*lease {
	return slices.DeleteFunc(slices.Clone(l.leases), func(le *lease) bool { return !le.granted })
}

func (l *Ledger) viewsOf(leases []*lease) []LeaseView {
	views := make([]LeaseView, len(leases))
	for i, le := range leases {
		views[i] = l.viewOf(le)
	}
	return views
}

func (l *Ledger) viewOf(le *lease) LeaseView {
	view := LeaseView{Lease: le.record()}
	view.State, view.Detail = le.state()
	view.Note, view.Borrowing = le.note, le.borrowing
	if view.State == StateQueued {
		view.Position = le.request.position
	}
	for _, h := range le.holds {
		device := DeviceView{Grant: h.Grant, GPU: -1, Processes: h.processes}
		if h.card != nil {
			device.GPU, device.Model = h.card.facts.Index, h.card.facts.Model
			in := findInstance(h.card.Instances, h.Instance)
			device.Healthy = h.card.unfitness() == "" && (in == nil || in.Fault.What == "")
			device.Watched = h.card.healthy()
			if h.EnforcedBy == ByMPS && h.card.state.MPS[h.Device].Problem != "" {
				device.EnforcedBy = ByWatchdog // a process that cannot reach MPS runs without it
			}
			device.Activity, device.Measured = l.activity(h)
		}
		view.Devices = append(view.Devices, device)
	}
	return view
}

func (le *lease) state() (State, string) {
	switch {
	case le.ID == "":
		return StatePlanned, ""
	case le.ending():
		return StateEnding, le.End.Detail
	case len(le.holds) == 0:
		return StateQueued, cmp.Or(le.request.waiting, "looking for room")
	case !le.granted:
		return StatePreparing, le.progress()
	case le.restoring || slices.ContainsFunc(le.holds, func(h *hold) bool { return h.card == nil || !h.card.present }):
		return StateRestoring, le.progress()
	}
	for _, h := range le.holds {
		if sick := h.card.unfitness(); sick != "" {
			return StateActive, fmt.Sprintf("GPU %d %s", h.card.facts.Index, sick)
		}
	}
	if le.idleWarned {
		return StateActive, "idle, and reclaimed soon"
	}
	if le.Warned {
		return StateActive, "expires soon"
	}
	return StateActive, le.note
}

// progress says what is being done to make the lease's devices ready.
func (le *lease) progress() string {
	for _, h := range le.holds {
		c := h.card
		switch {
		case h.ready():
			continue
		case c == nil:
			return "waiting for room"
		case !c.present:
			return fmt.Sprintf("waiting for card %s, which is missing", c.UUID)
		}
		for _, kind := range []opKind{kindSwitch, kindBuild, kindAdmit} {
			if t, troubled := c.troubles[kind]; troubled && le.granted {
				return fmt.Sprintf("GPU %d %s", c.facts.Index, t.text)
			}
		}
		doing := "preparing the share"
		if c.running != nil {
			switch op := c.running.op.(type) {
			case SwitchMIG:
				doing = map[bool]string{true: "enabling MIG", false: "disabling MIG"}[op.On]
			case Destroy:
				doing = "clearing away a warm instance"
			case Build:
				doing = "creating " + cmp.Or(h.Profile, "an instance")
			}
		}
		return fmt.Sprintf("%s on GPU %d", doing, c.facts.Index)
	}
	return ""
}
