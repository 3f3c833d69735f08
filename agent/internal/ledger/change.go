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

func (release Release) apply(l *Ledger) {
	e, refused := l.findOwned(release.ID, release.Caller)
	switch {
	case refused != nil && refused.Reason != refusal.Ended:
		l.refuse(release.Ticket, refused)
		return
	case refused != nil || e.IsEnding():
	case release.Finished && release.Caller.UID == e.Owner.UID:
		l.end(e, record.Finished, finishedDetail)
	default:
		l.end(e, record.Released, "released by "+release.Caller.Name)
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

func (renew Renew) apply(l *Ledger) {
	e, refused := l.findLive(renew.ID, renew.Caller)
	if refused == nil {
		refused = policy.CheckTTL(l.config, e.Class, renew.TTL)
	}
	if refused != nil {
		l.refuse(renew.Ticket, refused)
		return
	}
	ttl := renew.TTL
	if ttl == 0 {
		ttl = min(e.TTL, policy.MaxTTL(l.config, e.Class))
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

func (label Label) apply(l *Ledger) {
	if refused := label.Caller.CheckAdmin(l.config, "label a lease"); refused != nil {
		l.refuse(label.Ticket, refused)
		return
	}
	e, refused := l.findLive(label.ID, label.Caller)
	if refused != nil {
		l.refuse(label.Ticket, refused)
		return
	}
	e.Container = label.Container
	l.reply(label.Ticket, l.viewOf(e))
}
