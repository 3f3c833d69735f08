package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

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
	if refused != nil || ttl == 0 {
		return e, ttl, refused
	}
	wanted := l.now.Add(ttl)
	latest, why, refused := l.latestExpiry(e, wanted)
	switch {
	case refused != nil || !latest.Before(wanted):
		return e, ttl, refused
	case renew.TTL == 0 && latest.After(e.Expires):
		return e, latest.Sub(l.now), nil
	default:
		return nil, 0, refusal.New(refusal.NoRoom, "lease %s cannot last past %s: %s\nrenew it for %s at most, or take a new lease",
			e.ID, l.formatTime(latest), why, share.FormatDuration(latest.Sub(l.now)))
	}
}

// latestExpiry returns how far towards the wanted time a lease can last, and if not all the way, who needs its room.
func (l *Ledger) latestExpiry(e *entry, wanted time.Time) (latest time.Time, why string, refused *refusal.Error) {
	latest = wanted
	if e.Expires.IsZero() || !wanted.After(e.Expires) {
		return latest, "", nil
	}
	if l.spending != nil || len(l.bookings()) > 0 {
		host := l.snapshot()
		refused = host.CheckBudgets(&e.Lease.Lease)
		latest, why = host.LatestExpiry(e.ID, wanted)
	}
	isStillWaiting := func(r *request) bool { return r.ID == e.LetIn.Waiter && r.phase != placed }
	if e.LetIn.Waiter != "" && e.LetIn.Until.Before(latest) && slices.ContainsFunc(l.requests, isStillWaiting) {
		return e.LetIn.Until, "it was let into room that is set aside for " + e.LetIn.Waiter + ", which was in the queue first", refused
	}
	return latest, why, refused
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
