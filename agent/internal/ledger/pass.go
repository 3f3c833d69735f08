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
	failedAt         []uint64 // the events at which cards have failed, in order
	singleUserMPS    bool
}

// restart forgets what holds only until someone takes room.
func (p *pass) restart(l *Ledger) {
	p.live, p.withEnding, p.budget, p.prospects = newTally(), newTally(), l.newBudget(), map[shape]*prospect{}
	p.failedAt = nil
	for _, c := range l.cards {
		for _, failure := range c.failuresOn() {
			p.failedAt = append(p.failedAt, failure.seq)
		}
		for _, daemon := range c.state.MPS {
			p.singleUserMPS = p.singleUserMPS || daemon.SingleUser
		}
	}
	slices.Sort(p.failedAt)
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
	retriable bool     // only failed steps are in the way
	holdTried bool
}

// shape is all that decides whether a request finds room.
type shape struct {
	Spec
	leases          int
	private, dryRun bool
	brief           bool   // it may use the room that is kept for the first waiter
	uid             int    // only where the share's neighbours must be the same user's
	guarantee       string // the team for which it may preempt
	firstFailure    uint64 // of those that count against it
}

func (l *Ledger) shapeOf(r *request, p *pass) shape {
	w, first := r.want(), r.leases[0]
	s := shape{Spec: w.Spec, leases: len(r.leases), private: w.private, dryRun: r.DryRun}
	s.brief = slices.ContainsFunc(l.reservations, func(kept reservation) bool { return kept.yields(first, l.now) })
	if w.Share.Profile != w.Share.Profile.Instance() || p.singleUserMPS {
		s.uid = w.uid
	}
	if r.entitled {
		s.guarantee = first.Team
	}
	if i, _ := slices.BinarySearch(p.failedAt, r.since); i < len(p.failedAt) {
		s.firstFailure = p.failedAt[i]
	}
	return s
}
