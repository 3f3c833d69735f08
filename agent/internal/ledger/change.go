package ledger

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// findOwned finds a granted lease that the caller may change.
func (l *Ledger) findOwned(id string, caller policy.Caller) (*entry, *refusal.Error) {
	if e := l.byID[id]; e != nil && e.IsGranted() {
		return e, caller.CheckOwner(l.config, &e.Lease.Lease)
	}
	if e := l.byID[id]; e != nil {
		return nil, refusal.New(refusal.NotFound, "lease %s has not begun: it is %s: %s", id, e.State(), l.viewOf(e).Detail)
	}
	past, found := l.Lease(id)
	if !found || past.State != lease.StateEnded {
		return nil, refusal.NoSuchLease(id)
	}
	if refused := caller.CheckOwner(l.config, &past.Lease); refused != nil {
		return nil, refused
	}
	return nil, refusal.New(refusal.Ended, "lease %s has ended: %s", id, past.End.Detail)
}

// findLive is findOwned for a lease that must not be ending.
func (l *Ledger) findLive(id string, caller policy.Caller) (*entry, *refusal.Error) {
	e, refused := l.findOwned(id, caller)
	if refused == nil && e.IsEnding() {
		return nil, e.refuseAsEnding()
	}
	return e, refused
}

func (e *entry) refuseAsEnding() *refusal.Error {
	return refusal.New(refusal.Ended, "lease %s is ending: %s", e.ID, e.End.Detail)
}

// Release ends a lease, a booking or a place in the queue. Releasing it again is no error.
type Release struct {
	Ticket   Ticket
	Caller   policy.Caller
	ID       string
	Finished bool // its command has exited
}

// decide returns the lease and how it ends. With no lease and no refusal, it is ending or has ended already.
func (release Release) decide(l *Ledger) (*entry, record.End, *refusal.Error) {
	if e := l.byID[release.ID]; e != nil && e.request != nil {
		if refused := release.Caller.CheckOwner(l.config, &e.Lease.Lease); refused != nil {
			return nil, record.End{}, refused
		}
		return e, cancelledBy(release.Caller, l.now), nil
	}
	e, refused := l.findLive(release.ID, release.Caller)
	switch {
	case refused != nil && refused.Reason == refusal.Ended:
		return nil, record.End{}, nil
	case refused != nil:
		return nil, record.End{}, refused
	case !release.Finished || release.Caller.UID != e.Owner.UID:
		return e, record.End{Reason: record.Released, Detail: "released by " + release.Caller.Name, At: l.now}, nil
	case e.Holder.Attached && e.Holder.ID != release.Caller.Process && e.HasMember(e.Holder.ID):
		return nil, record.End{}, refusal.New(refusal.NotOwner, "the command of lease %s has not finished: it is run by pid %d", e.ID, e.Holder.PID)
	default:
		return e, record.End{Reason: record.Finished, Detail: finishedDetail, At: l.now}, nil
	}
}

func (release Release) propose(l *Ledger) record.Changes {
	e, end, _ := release.decide(l)
	var proposal record.Changes
	switch {
	case e == nil:
	case e.request == nil:
		proposal = proposeLease(e, func(changed *record.Lease) { changed.End = end })
	case e.request.job != nil:
		proposal = CancelJob{Caller: release.Caller, ID: e.Task}.propose(l)
	case e.request.isStored:
		proposal.PutWaiter(e.request.ID, nil)
	}
	return proposal
}

func cancelledBy(caller policy.Caller, now time.Time) record.End {
	return record.End{Reason: record.Cancelled, Detail: "cancelled by " + caller.Name, At: now}
}

func (release Release) apply(l *Ledger) {
	e, end, refused := release.decide(l)
	if refused != nil {
		l.refuse(release.Ticket, refused)
		return
	}
	switch {
	case e == nil:
	case e.request == nil:
		l.end(e, end.Reason, end.Detail)
	default:
		if j := e.request.job; j != nil {
			_, index := record.SplitTaskID(e.Task)
			l.editJob(j, j.Cancel(index, end))
		}
		l.cancelRequest(e.request, end)
	}
	view, _ := l.Lease(release.ID)
	l.reply(release.Ticket, view)
}

// Label notes which container uses a lease.
type Label struct {
	Ticket    Ticket
	Caller    policy.Caller
	ID        string
	Container record.Container
}

func (label Label) find(l *Ledger) (*entry, *refusal.Error) {
	if refused := label.Caller.CheckAdmin(l.config, "label a lease"); refused != nil {
		return nil, refused
	}
	return l.findLive(label.ID, label.Caller)
}

func (label Label) propose(l *Ledger) record.Changes {
	e, refused := label.find(l)
	if refused != nil {
		return record.Changes{}
	}
	return proposeLease(e, func(changed *record.Lease) { changed.Container = label.Container })
}

func (label Label) apply(l *Ledger) {
	e, refused := label.find(l)
	if refused != nil {
		l.refuse(label.Ticket, refused)
		return
	}
	e.Container = label.Container
	l.reply(label.Ticket, l.viewOf(e))
}
