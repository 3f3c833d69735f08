package ledger

import (
	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

const finishedDetail = "its command has finished"

// Bindings returns the bound leases, by id.
func (l *Ledger) Bindings() map[string]lease.Binding {
	all := map[string]lease.Binding{}
	for _, e := range l.entries {
		if e.IsGranted() && e.IsBound() && e.Holder.Boot == l.boot {
			all[e.ID] = e.Binding()
		}
	}
	return all
}

// AnyBound reports whether a lease or a request is bound.
func (l *Ledger) AnyBound() bool { return l.anyBound }

// Family says which processes a bound lease has now.
type Family lease.Family

func (family Family) apply(l *Ledger) {
	e := l.byID[family.Lease]
	if e == nil || e.Holder != family.Holder {
		return // the report is about a holder that has been replaced since
	}
	e.SetMembers(family.Members)
	if len(family.Members) == 0 && e.IsLive() {
		l.end(e, record.Finished, finishedDetail)
	}
}

// MayAttach returns a lease if the caller may attach to it.
func (l *Ledger) MayAttach(id string, caller policy.Caller) (LeaseView, *refusal.Error) {
	e, refused := l.findLive(id, caller)
	if refused != nil {
		return LeaseView{}, refused
	}
	if e.Owner.UID != caller.UID {
		return LeaseView{}, refusal.New(refusal.NotOwner, "lease %s belongs to %s; only its owner can run a command on it", id, e.Owner.Name)
	}
	if refused := caller.CheckVisible(); refused != nil {
		return LeaseView{}, refused
	}
	if !e.IsBound() || (e.Holder.Attached && e.Holder.ID != caller.Process) {
		return LeaseView{}, refusal.New(refusal.Invalid, "lease %s was not asked for with bind_to_caller, or has its process already", id)
	}
	return l.viewOf(e), nil
}

// Attach makes the caller the holder of a bound lease. It is answered when the limits on its cgroup are in place.
type Attach struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
	Cgroup string
}

func (attach Attach) holder(l *Ledger) record.Holder {
	return record.Holder{ID: attach.Caller.Process, Boot: l.boot, Attached: true, Cgroup: attach.Cgroup}
}

func (attach Attach) propose(l *Ledger) record.Changes {
	if view, refused := l.MayAttach(attach.ID, attach.Caller); refused != nil || view.Holder.Attached {
		return record.Changes{}
	}
	return proposeLease(l.byID[attach.ID], func(changed *record.Lease) { changed.Holder = attach.holder(l) })
}

func (attach Attach) apply(l *Ledger) {
	if _, refused := l.MayAttach(attach.ID, attach.Caller); refused != nil {
		l.refuse(attach.Ticket, refused)
		return
	}
	e := l.byID[attach.ID]
	if !e.Holder.Attached {
		e.Attach(attach.holder(l))
	}
	e.attaching = append(e.attaching, attach.Ticket)
}

func (l *Ledger) answerAttach(e *entry) {
	if len(e.attaching) == 0 || (e.IsLive() && e.anyAllocation((*card.Allocation).AwaitsWorker)) {
		return
	}
	for _, ticket := range e.attaching {
		if e.IsLive() {
			l.reply(ticket, l.viewOf(e))
		} else {
			l.refuse(ticket, e.refuseAsEnding())
		}
	}
	e.attaching = nil
}
