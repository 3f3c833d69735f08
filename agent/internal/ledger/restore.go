package ledger

import (
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// restore brings back the devices of a live lease after a reboot, or after someone has destroyed them.
// A card creates a lost instance again by itself. This finds a place for an allocation that has lost that too.
func (l *Ledger) restore(e *entry) {
	if l.host.Surveyed {
		for _, a := range e.allocations {
			if l.isReplaced(a.On) {
				a.Unplace()
			}
		}
		for _, a := range e.allocations {
			if a.On == nil && !l.placeAgain(e, a) {
				break
			}
		}
	}
	lost := e.anyAllocation((*card.Allocation).IsLost)
	switch phase := e.Phase(); {
	case lost && phase != lease.Restoring:
		e.Become(lease.Restoring)
		l.emit(e.event(record.EventRestoring, "its device is gone and will be made again"))
	case phase == lease.Restoring && e.isReady() && e.resizing == nil:
		e.Become(lease.Active)
		l.emit(e.event(record.EventRestored, fmt.Sprintf("it is back on %s; run `fracgpuctl env %s` again", e.describeDevices(), e.ID)))
	case phase == lease.Loaded && !e.anyAllocation(func(a *card.Allocation) bool { return !a.On.Present }):
		e.Become(lease.Active)
	}
}

// isReplaced reports whether the host has booted with other cards than this one, as a cloud machine does that is stopped and started.
func (l *Ledger) isReplaced(c *card.Card) bool {
	return c != nil && !c.Present && c.Boot != l.boot && l.hasCards()
}

// placeAgain places the first allocation of the lease that has no card, and reports whether it could.
// It ignores the room that is set aside for waiters, as a lease that was granted comes before any of them.
func (l *Ledger) placeAgain(e *entry, a *card.Allocation) bool {
	r := policy.Placement(&e.Lease.Lease).Single()
	r.FailuresSince = place.NoFailures
	cards := l.snapshotCards()
	if !slices.ContainsFunc(cards, func(c *place.Card) bool { return c.IsAmong(r.GPU) }) {
		r.GPU = "" // the card that was named has been replaced
	}
	for _, sibling := range e.allocations {
		if sibling.On != nil && sibling.Instance == 0 {
			r.Avoid = append(r.Avoid, sibling.Card)
		}
	}
	plan := cards.Place(r.Only(a.Isolation))
	if plan == nil && len(e.allocations) == 1 {
		plan = cards.Place(r) // any other kind of share that the request allowed
	}
	if plan == nil || l.commit(plan, []*entry{e}) != nil {
		return false
	}
	l.roomChanged = true
	return true
}
