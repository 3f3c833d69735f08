package ledger

import (
	"cmp"
	"math/bits"
	"slices"
)

// lostWork is what preempting a lease costs, in GPU-seconds.
func (l *Ledger) lostWork(le *lease) float64 {
	if !le.busy() {
		return le.gpus() * slack
	}
	return le.gpus() * (1 + l.now.Sub(le.Created).Seconds())
}

// preempt ends the fewest borrowers that make room for the request, and of those the cheapest. It ends none if that would not.
func (l *Ledger) preempt(r *request) bool {
	cheapestFirst := exodus{
		mayGo: func(le *lease) bool { return le.borrowing && le.granted && !le.ending() && le.Team != r.leases[0].Team },
		order: func(a, b *lease) int { return cmp.Compare(l.lostWork(a), l.lostWork(b)) },
	}
	// Each card is searched alone, unless the request needs several.
	const exhaustive = 8 // a MIG card's worth; beyond that, sparing the costliest first has to do
	scopes := slices.Collect(slices.Chunk(l.cards, 1))
	if r.want().devices()*len(r.leases) > 1 {
		scopes = [][]*card{l.cards}
		if len(cheapestFirst.from(l.cards...)) > exhaustive {
			scopes[0], _ = l.firstOpening(r, cheapestFirst)
		}
	}
	cost := func(set []*lease) (sum float64) {
		for _, le := range set {
			sum += l.lostWork(le)
		}
		return sum
	}
	cheaper := func(a, b []*lease) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(cost(a), cost(b))) }

	var best []*lease
	for _, scope := range scopes {
		candidates := cheapestFirst.from(scope...)
		slices.Reverse(candidates)
		victims, enough := l.spare(r, scope, candidates)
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
			if cheaper(trial, victims) < 0 && l.fitsWithout(r.want(), len(r.leases), scope, trial) {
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

// spare returns which of the candidates must go for the request to fit, sparing them in the order given.
func (l *Ledger) spare(r *request, cards []*card, candidates []*lease) (mustGo []*lease, enough bool) {
	if !l.fitsWithout(r.want(), len(r.leases), cards, candidates) {
		return nil, false
	}
	mustGo = candidates
	for _, le := range candidates {
		if fewer := slices.DeleteFunc(slices.Clone(mustGo), func(other *lease) bool { return other == le }); l.fitsWithout(r.want(), len(r.leases), cards, fewer) {
			mustGo = fewer
		}
	}
	return mustGo, true
}
