package ledger

import (
	"fmt"
	"slices"
	"strings"
)

// restore brings back the devices of a granted lease after a reboot, or after someone destroyed them.
// An instance that still has its place is simply built again; this finds a place for one that has lost it.
func (l *Ledger) restore(le *lease) {
	for _, h := range le.holds {
		// A cloud machine that is stopped and started comes back with other cards.
		if c := h.card; c != nil && !c.present && c.Boot != l.boot && l.host.Surveyed && l.hasCards() {
			h.unseat()
		}
		if h.card == nil && l.host.Surveyed {
			l.reseat(h)
		}
	}
	lost := slices.ContainsFunc(le.holds, func(h *hold) bool {
		return h.card == nil || (h.card.seen > 0 && (h.device() == "" || h.device() != h.Device))
	})
	switch {
	case lost && !le.restoring:
		le.restoring = true
		l.notify("restoring", le, "its device is gone and will be made again")
	case le.restoring && le.ready():
		le.restoring = false
		l.notify("restored", le, fmt.Sprintf("it is back on %s; run `fracgpuctl env %s` again", le.describeDevices(), le.ID))
	}
}

func (l *Ledger) reseat(h *hold) {
	w := h.lease.want(l.seq).single()
	if w.Isolation = h.Isolation; h.Isolation == Whole {
		w.Isolation = Hard
	}
	for _, sibling := range h.lease.holds {
		if sibling.card != nil && sibling.Instance == 0 {
			w.avoid = append(w.avoid, sibling.card)
		}
	}
	l.reservations, l.changed = nil, true // a lease that was granted comes before any waiter
	rooms := l.rooms(everyLease)
	if grants := rooms.place(w); grants != nil {
		rooms.commit()
		l.seat(h, grants[0])
		h.Device = "" // until it is admitted, which is what ends the restoring
		h.lease.dirty = true
	}
}

func (le *lease) describeDevices() string {
	var parts []string
	for _, h := range le.holds {
		shape := string(h.Isolation)
		if h.Isolation == MIG {
			shape = h.Profile
		}
		parts = append(parts, fmt.Sprintf("GPU %d (%s)", h.card.facts.Index, shape))
	}
	return strings.Join(parts, ", ")
}
