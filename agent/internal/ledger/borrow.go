package ledger

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/config"
)

// budget is the host's GPUs as the guarantees divide them: each team's own, and the rest for everyone.
type budget struct {
	own    map[string]float64
	common float64
}

// newBudget returns nil on a host without guarantees.
func (l *Ledger) newBudget() *budget {
	b := &budget{own: map[string]float64{}}
	for name, team := range l.config.Policy.Teams {
		if team.GuaranteedGPUs > 0 {
			b.own[string(name)] = team.GuaranteedGPUs
			b.common -= team.GuaranteedGPUs
		}
	}
	for _, c := range l.cards {
		if c.present && c.mode != config.ModeOff {
			b.common += cmp.Or(c.facts.Fraction, 1)
		}
	}
	if len(b.own) == 0 {
		return nil
	}
	return b
}

// spend reports whether the GPUs had to come out of another team's guarantee.
func (b *budget) spend(team string, gpus float64) (borrowed bool) {
	own := min(gpus, b.own[team])
	b.own[team] -= own
	b.common -= gpus - own
	return gpus-own > slack && b.common < -slack
}

// markBorrowers works out which leases borrow. Those that cannot be preempted are served first, and then the oldest.
func (l *Ledger) markBorrowers() {
	b := l.newBudget()
	for _, preemptible := range []bool{false, true} {
		for _, le := range l.leases {
			if le.Terms.Preemptible != preemptible || le.ending() {
				continue
			}
			was := le.borrowing
			if le.borrowing = b != nil && b.spend(le.Team, le.gpus()) && preemptible; le.borrowing && !was && le.granted {
				l.notify("borrowing", le, "it now borrows from another team's guarantee, and is preempted if they need it")
			}
		}
	}
}

// checkBorrowing keeps a lease that could not be taken back out of other teams' guarantees.
func (l *Ledger) checkBorrowing(r *request, asked amount) *Refusal {
	b, first := l.newBudget(), r.leases[0]
	if b == nil || first.Terms.Preemptible {
		return nil
	}
	for _, le := range l.leases {
		if !le.ending() {
			b.spend(le.Team, le.gpus())
		}
	}
	if b.spend(first.Team, asked.gpus) {
		return refuse(ReasonNoRoom, "the room that is left is guaranteed to other teams, and class %s cannot borrow it, as it is never preempted\n"+
			"use a class that can, such as batch, or add --wait to queue", first.Class)
	}
	return nil
}

// entitled reports whether the request lies within its team's guarantee.
func (l *Ledger) entitled(r *request, teamHolds float64) bool {
	guaranteed := l.config.Policy.Teams[config.Name(r.leases[0].Team)].GuaranteedGPUs
	return guaranteed > 0 && teamHolds+r.size.gpus <= guaranteed+slack
}

// lostWork is what preempting a lease costs, in GPU-seconds.
func (l *Ledger) lostWork(le *lease) float64 {
	if !le.busy() {
		return le.gpus() * slack
	}
	return le.gpus() * (1 + l.now.Sub(le.Created).Seconds())
}

// preempt ends the fewest borrowers that make room for the request, and of those the cheapest. It ends none if that would not.
func (l *Ledger) preempt(r *request) bool {
	borrowers := slices.DeleteFunc(slices.Clone(l.leases), func(le *lease) bool {
		return !le.borrowing || !le.granted || le.ending() || le.Team == r.leases[0].Team
	})
	slices.SortStableFunc(borrowers, func(a, b *lease) int { return cmp.Compare(l.lostWork(b), l.lostWork(a)) })
	cost := func(set []*lease) (sum float64) {
		for _, le := range set {
			sum += l.lostWork(le)
		}
		return sum
	}
	cheaper := func(a, b []*lease) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(cost(a), cost(b))) }

	var best []*lease
	for _, scope := range l.scopes(r) {
		candidates := onCards(borrowers, scope)
		victims, enough := l.spare(r, scope, candidates)
		const exhaustive = 8 // a MIG card's worth; beyond that, sparing the costliest first has to do
		for subset := 1; enough && len(candidates) <= exhaustive && subset < 1<<len(candidates); subset++ {
			if bits.OnesCount(uint(subset)) > len(victims) {
				continue
			}
			var trial []*lease
			for i, le := range candidates {
				if subset>>i&1 == 1 {
					trial = append(trial, le)
				}
			}
			if cheaper(trial, victims) < 0 && l.without(scope, trial).placeAll(r.want(), len(r.leases)) != nil {
				victims = trial
			}
		}
		if enough && (best == nil || cheaper(victims, best) < 0) {
			best = victims
		}
	}
	for _, le := range best {
		l.end(le, Preempted, "preempted: it borrowed from the guarantee of team "+r.leases[0].Team+", which needs it back")
	}
	return len(best) > 0
}

// scopes returns the sets of cards in which to look for room: each card alone, unless the request needs several.
func (l *Ledger) scopes(r *request) [][]*card {
	if r.want().devices()*len(r.leases) > 1 {
		return [][]*card{l.cards}
	}
	return slices.Collect(slices.Chunk(l.cards, 1))
}

func onCards(leases []*lease, cards []*card) []*lease {
	return slices.DeleteFunc(slices.Clone(leases), func(le *lease) bool {
		return !slices.ContainsFunc(le.holds, func(h *hold) bool { return slices.Contains(cards, h.card) })
	})
}

// without returns the cards as they would be once those leases, and the ending ones, are gone.
func (l *Ledger) without(cards []*card, gone []*lease) rooms {
	return l.roomsOf(cards, func(le *lease) bool { return !le.ending() && !slices.Contains(gone, le) })
}

// spare returns which of the candidates must go for the request to fit, sparing them in the order given.
func (l *Ledger) spare(r *request, cards []*card, candidates []*lease) (mustGo []*lease, enough bool) {
	fits := func(gone []*lease) bool { return l.without(cards, gone).placeAll(r.want(), len(r.leases)) != nil }
	if !fits(candidates) {
		return nil, false
	}
	mustGo = candidates
	for _, le := range candidates {
		if fewer := slices.DeleteFunc(slices.Clone(mustGo), func(other *lease) bool { return other == le }); fits(fewer) {
			mustGo = fewer
		}
	}
	return mustGo, true
}
