package place

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Reservation keeps later requests out of the room for one allocation that cannot be made yet.
type Reservation struct {
	allocation record.Allocation
	span       Mask     // of its instance, if it has one
	blockers   []string // the leases that it waits for, apart from those that are ending
}

// Reserve returns reservations for the room that the plan takes on these cards, from which the blockers have gone.
func (cards Cards) Reserve(p Plan, blockers []string) []Reservation {
	after := cards.After(p)
	var reservations []Reservation
	for _, admit := range p.Admits() {
		kept := Reservation{allocation: admit.Allocation.Allocation, blockers: blockers}
		if in := after.Find(kept.allocation.Card).Instances.Find(kept.allocation.Instance); in != nil {
			kept.span = spanOf(in)
		}
		reservations = append(reservations, kept)
	}
	return reservations
}

// Respecting returns the cards with the reserved room taken out.
func (cards Cards) Respecting(reservations []Reservation) Cards {
	if len(reservations) == 0 {
		return cards
	}
	byCard := map[string][]*Reservation{}
	for i := range reservations {
		uuid := reservations[i].allocation.Card
		byCard[uuid] = append(byCard[uuid], &reservations[i])
	}
	result := slices.Clone(cards)
	for i, c := range cards {
		if len(byCard[c.UUID]) == 0 {
			continue
		}
		changed := *c
		for _, kept := range byCard[c.UUID] {
			changed.takeOut(kept)
		}
		result[i] = &changed
	}
	return result
}

// takeOut changes a fresh copy of a card.
func (c *Card) takeOut(kept *Reservation) {
	isolation := kept.allocation.Isolation
	ofAnotherKind := func(a Allocation) bool { return a.Isolation != isolation || a.Instance != 0 }
	switch {
	case kept.span != 0:
		c.reservedSlices |= kept.span
		if c.isAllocated(0) {
			c.reservedWhole = true // the card must empty before it can have instances
		}
	case isolation.IsSoft() && !slices.ContainsFunc(c.Allocations, ofAnotherKind):
		// What the blockers hold is out of others' reach already, so only the rest is set aside.
		rest := kept.allocation.FootprintMiB()
		for _, a := range c.Allocations {
			if a.Ending || slices.Contains(kept.blockers, a.Lease) {
				rest -= a.FootprintMiB()
			}
		}
		placeholder := Allocation{Allocation: record.Allocation{Isolation: isolation, MemoryMiB: max(rest, 0)}, Owner: AnyOwner}
		c.Allocations = append(slices.Clip(c.Allocations), placeholder)
	default:
		c.reservedWhole = true
	}
}
