package ledger

import (
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/ids"
)

// entry is a lease in the ledger. It ties the lease to its allocations, and to the callers that wait for it.
type entry struct {
	*lease.Lease
	allocations []*card.Allocation

	request   *request // until that is answered
	toldTo    Ticket   // the only caller that has been told of the lease; 0 when that is unknown, or there were several
	attaching []Ticket
	resizing  *resizing
	pausing   pausing

	stored    *record.Lease // as it was last given to the disk
	published bool          // as a container device, with its allocations as they are stored
	endSeq    uint64        // only a poll from this moment on can show that its processes are gone
}

func (l *Ledger) addEntry(one *lease.Lease) *entry {
	e := &entry{Lease: one}
	l.entries = append(l.entries, e)
	l.byID[e.ID] = e
	return e
}

func (l *Ledger) load(stored record.Lease) {
	e := l.addEntry(lease.Load(stored))
	e.stored = &stored
	e.endSeq = 1 // any poll by this daemon will do
	for _, allocation := range stored.Allocations {
		a := e.addAllocation()
		a.Allocation = allocation
		if allocation.Card != "" {
			l.cardFor(allocation.Card).Add(a)
		}
	}
}

// remove takes a lease out of the ledger, and frees its room.
func (l *Ledger) remove(e *entry) {
	if len(e.allocations) > 0 {
		l.roomChanged = true
	}
	if e.stored != nil {
		l.out.Changes.PutLease(e.ID, nil)
		for _, r := range l.requests {
			if e.Created.Before(r.Arrived) {
				r.AdvancedAt = l.now
			}
		}
	}
	e.dropAllocations()
	e.Become(lease.Ended)
	l.entries = slices.DeleteFunc(l.entries, func(other *entry) bool { return other == e })
	delete(l.byID, e.ID)
}

func (e *entry) addAllocation() *card.Allocation {
	a := &card.Allocation{Lease: e.Lease, Index: len(e.allocations)}
	e.allocations = append(e.allocations, a)
	return a
}

func (e *entry) dropAllocations() {
	for _, a := range e.allocations {
		a.Unplace()
	}
	e.allocations = nil
}

// record returns the lease as it should be stored.
func (e *entry) record() record.Lease {
	whole := e.Lease.Lease
	for _, a := range e.allocations {
		whole.Allocations = append(whole.Allocations, a.Allocation)
	}
	return whole
}

func (e *entry) anyAllocation(match func(*card.Allocation) bool) bool {
	return slices.ContainsFunc(e.allocations, match)
}

func (e *entry) isReady() bool {
	return len(e.allocations) > 0 && !e.anyAllocation(func(a *card.Allocation) bool { return !a.IsReady() })
}

func (e *entry) hasProcesses() bool {
	return e.anyAllocation(func(a *card.Allocation) bool { return len(a.Processes) > 0 })
}

func (e *entry) describeDevices() string {
	var parts []string
	for _, a := range e.allocations {
		parts = append(parts, a.Describe())
	}
	return strings.Join(parts, ", ")
}

// awaitsFirstPoll reports whether a card of the lease may yet show this daemon that the lease has processes.
func (l *Ledger) awaitsFirstPoll(e *entry) bool {
	return e.anyAllocation(func(a *card.Allocation) bool {
		return a.On != nil && !a.On.IsPolled() && (!l.host.Surveyed || a.On.Answers())
	})
}

// entriesOn lists the leases that have an allocation on the card, each once.
func (l *Ledger) entriesOn(c *card.Card) []*entry {
	var entries []*entry
	for _, a := range c.Allocations {
		if e := l.byID[a.Lease.ID]; len(e.allocations) == 1 || !slices.Contains(entries, e) {
			entries = append(entries, e)
		}
	}
	return entries
}

func (l *Ledger) entriesWhere(match func(*entry) bool) []*entry {
	var found []*entry
	for _, e := range l.entries {
		if match(e) {
			found = append(found, e)
		}
	}
	return found
}

func (l *Ledger) newID() string {
	for {
		if id := ids.New(l.random.IntN); l.byID[id] == nil && l.jobs[id] == nil {
			return id
		}
	}
}

// processes returns what runs on the lease's devices.
func (e *entry) processes() []gpu.Process {
	var all []gpu.Process
	for _, a := range e.allocations {
		all = append(all, a.Processes...)
	}
	return all
}

// rename gives a lease that is not granted yet the id of one that has ended.
func (l *Ledger) rename(e *entry, id string) {
	delete(l.byID, e.ID)
	e.ID = id
	l.byID[id] = e
}

// destroyAfterUse has the instances destroyed that no later lease may have. No other lease was let into them.
func (e *entry) destroyAfterUse() {
	for _, a := range e.allocations {
		if e.Terms.Destroy && a.Instance != 0 {
			a.On.PlanDestroy(a.Instance)
		}
	}
}

// standsIn reports whether the entry only holds room for a lease or a task that has an entry already.
func (e *entry) standsIn() bool {
	return e.request != nil && (e.request.resumes != nil || e.request.Succeeds)
}
