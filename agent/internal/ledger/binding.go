package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Binding is a lease that lasts as long as a family of processes.
type Binding struct {
	Lease, Key string
	Holder     Holder
	Orphans    []proc.ID
}

// Bindings returns the bound leases, by id.
func (l *Ledger) Bindings() map[string]Binding {
	all := map[string]Binding{}
	for _, le := range l.leases {
		if le.granted && le.bound() && le.Holder.Boot == l.boot {
			all[le.ID] = Binding{Lease: le.ID, Key: le.Key, Holder: le.Holder, Orphans: le.Orphans}
		}
	}
	return all
}

// AnyBound reports whether a lease or a request is bound.
func (l *Ledger) AnyBound() bool { return l.anyBound }

func (le *lease) bound() bool { return le.Holder.PID != 0 }

// Member is one living process of a family.
type Member struct {
	proc.ID
	UID int
}

const finishedDetail = "its command has finished"

// Family says which processes a bound lease has now.
type Family struct {
	Lease   string
	Holder  Holder
	Members []Member // oldest first
}

func (e Family) apply(l *Ledger) {
	le := l.byID[e.Lease]
	if le == nil || le.Holder != e.Holder {
		return
	}
	if le.family = e.Members; len(e.Members) == 0 && !le.ending() {
		l.end(le, Finished, finishedDetail)
	}
	if slices.ContainsFunc(e.Members, func(m Member) bool { return m.ID == le.Holder.ID }) {
		return
	}
	var oldest []proc.ID
	for _, member := range e.Members[:min(len(e.Members), 4)] {
		oldest = append(oldest, member.ID)
	}
	if !slices.Equal(oldest, le.Orphans) {
		le.Orphans, le.dirty = oldest, true
	}
}

// relatives returns the family's processes that end with the lease. The holder is left
// to report how its command ended, and a process that has become another user's is not the owner's to end.
func (le *lease) relatives() []gpu.Process {
	var all []gpu.Process
	for _, member := range le.family {
		if member.ID != le.Holder.ID && (member.UID == le.Owner.UID || le.Owner.UID == 0) {
			all = append(all, gpu.Process{ID: member.ID, UID: member.UID})
		}
	}
	return all
}

// MayAttach returns a lease if the caller may attach to it.
func (l *Ledger) MayAttach(id string, caller Caller) (LeaseView, *Refusal) {
	le, refusal := l.live(id, caller)
	switch {
	case refusal != nil:
		return LeaseView{}, refusal
	case le.Owner.UID != caller.UID:
		return LeaseView{}, refuse(ReasonNotOwner, "lease %s belongs to %s; only its owner can run a command on it", id, le.Owner.Name)
	case caller.Process.PID == 0:
		return LeaseView{}, errUnseenCaller
	case !le.bound() || (le.Holder.Attached && le.Holder.ID != caller.Process):
		return LeaseView{}, refuse(ReasonInvalid, "lease %s was not asked for with bind_to_caller, or has its process already", id)
	}
	return l.viewOf(le), nil
}

var errUnseenCaller = refuse(ReasonNotAllowed, "fracgpud cannot see your process, which is in another pid namespace; use `fracgpuctl lease`")

// Attach makes the caller the holder of a bound lease. It is answered when the limits on its cgroup are in place.
type Attach struct {
	Ticket Ticket
	Caller Caller
	ID     string
	Cgroup string
}

func (e Attach) apply(l *Ledger) {
	if _, refusal := l.MayAttach(e.ID, e.Caller); refusal != nil {
		l.deny(e.Ticket, refusal)
		return
	}
	le := l.byID[e.ID]
	if !le.Holder.Attached {
		le.Holder, le.family, le.dirty = Holder{ID: e.Caller.Process, Boot: l.boot, Attached: true, Cgroup: e.Cgroup}, nil, true
	}
	le.attaching = append(le.attaching, e.Ticket)
}

func (l *Ledger) answerAttach(le *lease) {
	waiting := func(h *hold) bool {
		return h.card != nil && h.card.healthy() && h.device() != "" && (h.card.admitted == nil || !slices.Contains(h.card.admitted.Tenants, h.tenant()))
	}
	if len(le.attaching) == 0 || (!le.ending() && slices.ContainsFunc(le.holds, waiting)) {
		return
	}
	for _, ticket := range le.attaching {
		if _, refusal := l.live(le.ID, Caller{User: le.Owner}); refusal != nil {
			l.deny(ticket, refusal)
		} else {
			l.reply(ticket, l.viewOf(le))
		}
	}
	le.attaching = nil
}
