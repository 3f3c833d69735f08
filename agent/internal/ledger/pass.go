package ledger

import "slices"

// pass is what one walk through the queue has found so far. It is what lets
// a waiter cost a look-up, and only each shape of request a search of the cards.
type pass struct {
	position int
	headHeld bool                // the first waiter has room set aside
	promised map[*request]amount // those that wait for room that is being freed, which counts as theirs

	live, withEnding tally
	budget           *budget
	prospects        map[shape]*prospect
}

// restart forgets what holds only until someone takes room.
func (p *pass) restart(l *Ledger) {
	p.live, p.withEnding, p.budget, p.prospects = newTally(), newTally(), l.newBudget(), map[shape]*prospect{}
	count := func(le *lease, held amount) {
		if p.withEnding.add(le, held); !le.ending() {
			p.live.add(le, held)
			p.budget.spend(le.Team, held.gpus)
		}
	}
	for _, le := range l.leases {
		if len(le.holds) > 0 {
			count(le, le.amount())
		}
	}
	for r, asked := range p.promised {
		count(r.leases[0], asked)
	}
}

// prospect is what the cards have for a shape.
type prospect struct {
	asked     amount
	full      bool     // they have no room; else policy stopped the search
	personal  bool     // so it went for one request, which says nothing of its equals
	refusal   *Refusal // why they have none, once that has been worded
	holdTried bool
}

// shape is all that decides whether a request finds room.
type shape struct {
	Spec
	leases          int
	private, dryRun bool
	brief           bool   // it may use the room that is kept for the first waiter
	uid             int    // only for a compute instance, whose neighbours must be the same user's
	guarantee       string // the team for which it may preempt
	since           uint64 // only when a card has failed it
}

func (l *Ledger) shapeOf(r *request) shape {
	w, first := r.want(), r.leases[0]
	s := shape{Spec: w.Spec, leases: len(r.leases), private: w.private, dryRun: r.DryRun}
	s.brief = slices.ContainsFunc(l.reservations, func(kept reservation) bool { return kept.yields(first, l.now) })
	if w.Share.Profile != w.Share.Profile.Instance() {
		s.uid = w.uid
	}
	if r.entitled {
		s.guarantee = first.Team
	}
	switch {
	case r.since > l.troubledAt:
	case r.queued:
		s.since = 1 // they all try again soon
	default:
		s.since = r.since
	}
	return s
}
