package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
)

// reservation keeps later requests out of the room that an earlier one waits for.
type reservation struct {
	card     *card
	grant    Grant
	span     placement.Mask
	blockers []*lease
	until    time.Time // a lease that will have expired by then is in nobody's way
}

// yields reports whether the lease that asks will have expired before the room is needed.
func (kept reservation) yields(asking *lease, now time.Time) bool {
	return asking != nil && asking.TTL != 0 && now.Add(asking.TTL).Before(kept.until)
}

// holdRoomFor sets aside the place that will be free soonest. Leases granted later never come into it, so the waiter's turn comes.
func (l *Ledger) holdRoomFor(r *request) bool {
	never := l.now.AddDate(100, 0, 0)
	byEnd := func(a, b *lease) int {
		return cmp.Or(cmp.Or(a.Expires, never).Compare(cmp.Or(b.Expires, never)), a.Created.Compare(b.Created))
	}
	cards, blockers := l.firstOpening(r, exodus{notEnding, byEnd})
	if len(blockers) == 0 {
		return false
	}
	future := l.without(cards, blockers)
	l.reserve(future, future.placeAll(r.want(), len(r.leases)), blockers, blockers[len(blockers)-1].Expires)
	return true
}

func (l *Ledger) reserve(future rooms, grants [][]Grant, blockers []*lease, until time.Time) {
	for _, grant := range slices.Concat(grants...) {
		room := future[slices.IndexFunc(future, func(r *room) bool { return r.UUID == grant.Card })]
		kept := reservation{card: room.card, grant: grant, blockers: blockers, until: until}
		if in := findInstance(room.instances, grant.Instance); in != nil {
			kept.span = in.span()
		}
		l.reservations = append(l.reservations, kept)
	}
}

// respect takes a reservation out of the room.
func (r *room) respect(kept reservation, counts func(*lease) bool) {
	switch {
	case kept.span != 0:
		r.reserved |= kept.span
		r.closed = r.closed || r.claimed(0)
	case kept.grant.soft() && !slices.ContainsFunc(r.claims, func(c claim) bool { return c.Isolation != kept.grant.Isolation || c.Instance != 0 }):
		// What its blockers hold is set aside already.
		rest := kept.grant.MemoryMiB + kept.grant.OverheadMiB
		for _, h := range r.holds {
			if counts(h.lease) && (h.lease.ending() || slices.Contains(kept.blockers, h.lease)) {
				rest -= h.MemoryMiB + h.OverheadMiB
			}
		}
		r.claims = append(r.claims, claim{Grant: &Grant{Isolation: kept.grant.Isolation, MemoryMiB: max(rest, 0)}, uid: -1})
	default:
		r.closed = true
	}
}

// awaitRoom reports whether the request waits for room that is being freed, after preempting for it if it may.
// A dry run does not wait, and gets the grants that it would have.
func (l *Ledger) awaitRoom(r *request, grants *[][]Grant) bool {
	for mayPreempt := r.entitled && !r.DryRun; ; mayPreempt = false {
		var later rooms
		var freed [][]Grant
		if slices.ContainsFunc(l.leases, (*lease).ending) {
			later = l.rooms(notEnding)
			freed = later.placeAll(r.want(), len(r.leases))
		}
		switch {
		case freed != nil && r.DryRun && *grants == nil:
			*grants = freed
		case freed != nil && !r.DryRun && (*grants == nil || preference(freed[0][0].Isolation) < preference((*grants)[0][0].Isolation)):
			l.reserve(later, freed, nil, time.Time{})
			r.waiting, r.queued = "waiting for an ended lease's processes to exit", false
			return true
		case *grants == nil && mayPreempt && l.preempt(r):
			continue
		}
		return false
	}
}

// outOfPatience reports whether the request has waited too long for room that is being freed.
func (l *Ledger) outOfPatience(r *request) bool {
	if r.freeingSince.IsZero() || r.queued {
		r.freeingSince = l.now
	}
	return l.now.Sub(r.freeingSince) > l.config.Policy.GracePeriod.Duration+freeingPatience
}
