package policy

import (
	"cmp"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/place"
)

// reservation keeps later requests out of the room that an earlier one waits for.
type reservation struct {
	room  []place.Reservation
	until time.Time // when the room should be free; zero if that is unknown, or at any moment
}

// mayBeUsedBy reports whether the waiter's lease would have expired before the room is needed.
func (kept *reservation) mayBeUsedBy(w *Waiter, now time.Time) bool {
	return w.Draft.TTL != 0 && now.Add(w.Draft.TTL).Before(kept.until)
}

// reserve sets room aside. The last blocker, which may be nil, is the lease whose expiry frees it.
func (p *Pass) reserve(room []place.Reservation, lastBlocker *Lease) {
	kept := reservation{room: room}
	if lastBlocker != nil {
		kept.until = lastBlocker.Expires
	}
	p.reservations = append(p.reservations, kept)
}

// Reservations returns all room that the pass has set aside.
func (p *Pass) Reservations() []place.Reservation {
	var all []place.Reservation
	for _, kept := range p.reservations {
		all = append(all, kept.room...)
	}
	return all
}

// respecting returns the cards without the room that is kept from the waiter.
func (p *Pass) respecting(cards place.Cards, w *Waiter) place.Cards {
	var room []place.Reservation
	for i := range p.reservations {
		if kept := &p.reservations[i]; !kept.mayBeUsedBy(w, p.host.Now) {
			room = append(room, kept.room...)
		}
	}
	return cards.Respecting(room)
}

// ReserveIfFirst sets aside the place that will be free soonest, unless an earlier waiter has had that done.
// Leases that are granted later never come into that place, so the waiter's turn comes.
func (p *Pass) ReserveIfFirst(w *Waiter) {
	if p.headReserved {
		return
	}
	if known := p.findings[p.shapeOf(w)]; known != nil {
		if known.reserveTried {
			return
		}
		known.reserveTried = true
	}
	anyLease := func(*Lease) bool { return true }
	cards, blockers := p.firstOpening(w, evictionOrder{mayGo: anyLease, compare: byExpiry})
	if len(blockers) == 0 {
		return
	}
	var ids []string
	for _, lease := range blockers {
		ids = append(ids, lease.ID)
	}
	future := p.without(cards, blockers, w)
	p.reserve(future.Reserve(future.Place(w.Placement), ids), blockers[len(blockers)-1])
	p.headReserved = true
}

// byExpiry puts the leases that do not expire last.
func byExpiry(a, b *Lease) int {
	if a.Expires.IsZero() != b.Expires.IsZero() {
		return b.Expires.Compare(a.Expires)
	}
	return cmp.Or(a.Expires.Compare(b.Expires), a.Created.Compare(b.Created))
}
