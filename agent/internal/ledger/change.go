package ledger

import (
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

// findOwned finds a granted lease that the caller may change.
func (l *Ledger) findOwned(id string, caller policy.Caller) (*entry, *refusal.Error) {
	if e := l.byID[id]; e != nil && e.IsGranted() {
		return e, caller.CheckOwner(l.config, &e.Lease.Lease)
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

// Release ends a lease. Releasing it again is no error.
type Release struct {
	Ticket   Ticket
	Caller   policy.Caller
	ID       string
	Finished bool // its command has exited
}

// decide returns the lease and how it ends. With no lease and no refusal, it is ending or has ended already.
func (release Release) decide(l *Ledger) (*entry, record.End, *refusal.Error) {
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
	if e == nil {
		return record.Changes{}
	}
	return proposeLease(e, func(changed *record.Lease) { changed.End = end })
}

func (release Release) apply(l *Ledger) {
	e, end, refused := release.decide(l)
	if refused != nil {
		l.refuse(release.Ticket, refused)
		return
	}
	if e != nil {
		l.end(e, end.Reason, end.Detail)
	}
	view, _ := l.Lease(release.ID)
	l.reply(release.Ticket, view)
}

// Renew makes a lease last for TTL from now.
type Renew struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
	TTL    time.Duration // 0 means as long as last time
}

// decide returns the lease and its new ttl, which is 0 for one that does not expire and is left so.
func (renew Renew) decide(l *Ledger) (*entry, time.Duration, *refusal.Error) {
	e, refused := l.findLive(renew.ID, renew.Caller)
	if refused != nil {
		return nil, 0, refused
	}
	ttl, refused := policy.RenewalTTL(l.config, renew.Caller, &e.Lease.Lease, renew.TTL, l.now)
	return e, ttl, refused
}

func (renew Renew) propose(l *Ledger) record.Changes {
	e, ttl, refused := renew.decide(l)
	if refused != nil || ttl == 0 {
		return record.Changes{}
	}
	return proposeLease(e, func(changed *record.Lease) { changed.Renew(l.now, ttl) })
}

func (renew Renew) apply(l *Ledger) {
	e, ttl, refused := renew.decide(l)
	if refused != nil {
		l.refuse(renew.Ticket, refused)
		return
	}
	if ttl > 0 {
		e.Renew(l.now, ttl)
		l.emit(e.event(record.EventRenewed, fmt.Sprintf("renewed for %s by %s", share.FormatDuration(ttl), renew.Caller.Name)))
	}
	l.reply(renew.Ticket, l.viewOf(e))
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
