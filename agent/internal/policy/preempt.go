package policy

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// maxExhaustive is the most borrowers of which every subset is tried. It is a MIG card's worth.
const maxExhaustive = 8

// planPreemption ends the fewest borrowers that make room for the waiter, and of those the cheapest. It returns nil if none would.
func (p *Pass) planPreemption(w *Waiter) place.Plan {
	cheapestFirst := evictionOrder{
		mayGo:   func(lease *Lease) bool { return lease.Borrowing && lease.Granted && lease.Team != w.Draft.Team },
		compare: p.byLostWork,
	}
	var best []*Lease
	for _, cards := range p.preemptionScopes(w, cheapestFirst) {
		makesRoom := func(gone []*Lease) bool { return p.without(cards, gone, w).Fit(w.Placement) }
		victims := p.cheapestVictims(p.inOrder(cards, cheapestFirst), makesRoom)
		if len(victims) > 0 && (best == nil || p.isCheaper(victims, best)) {
			best = victims
		}
	}
	return preempting(best, "it borrowed from the guarantee of team "+w.Draft.Team+", which needs it back")
}

func preempting(victims []*Lease, why string) place.Plan {
	var plan place.Plan
	for _, lease := range victims {
		plan = append(plan, place.End{Lease: lease.ID, Reason: record.Preempted, Detail: "preempted: " + why})
	}
	return plan
}

func (p *Pass) byLostWork(a, b *Lease) int { return cmp.Compare(p.lostWork(a), p.lostWork(b)) }

// preemptionScopes returns the sets of cards to search. Each card is searched alone, unless the waiter needs several shares.
func (p *Pass) preemptionScopes(w *Waiter, eviction evictionOrder) []place.Cards {
	all := p.host.Cards
	if w.Placement.Allocations() == 1 {
		return slices.Collect(slices.Chunk(all, 1))
	}
	if len(p.leasesOn(all, eviction.mayGo)) <= maxExhaustive {
		return []place.Cards{all}
	}
	first, _ := p.firstOpening(w, eviction)
	return []place.Cards{first}
}

// cheapestVictims returns which of the borrowers, given cheapest first, must go to make room.
func (p *Pass) cheapestVictims(borrowers []*Lease, makesRoom func(gone []*Lease) bool) []*Lease {
	if !makesRoom(borrowers) {
		return nil
	}
	// Spare each one that can be spared, the costliest first.
	slices.Reverse(borrowers)
	victims := borrowers
	for _, spared := range borrowers {
		fewer := slices.DeleteFunc(slices.Clone(victims), func(lease *Lease) bool { return lease == spared })
		if makesRoom(fewer) {
			victims = fewer
		}
	}
	if len(borrowers) > maxExhaustive {
		return victims
	}
	for subset := uint(1); subset < 1<<len(borrowers); subset++ {
		if bits.OnesCount(subset) > len(victims) {
			continue
		}
		var trial []*Lease
		for i, lease := range borrowers {
			if subset&(1<<i) != 0 {
				trial = append(trial, lease)
			}
		}
		if p.isCheaper(trial, victims) && makesRoom(trial) {
			victims = trial
		}
	}
	return victims
}

// isCheaper prefers fewer victims, and then less lost work.
func (p *Pass) isCheaper(a, b []*Lease) bool {
	if len(a) != len(b) {
		return len(a) < len(b)
	}
	return p.lostWork(a...) < p.lostWork(b...)
}

// lostWork is what preempting the leases costs, in GPU-seconds. One with no process costs next to nothing.
func (p *Pass) lostWork(leases ...*Lease) float64 {
	sum := 0.0
	for _, lease := range leases {
		seconds := 0.001
		if lease.Busy {
			seconds = 1 + p.host.Now.Sub(lease.Created).Seconds()
		}
		sum += lease.Amount.GPUs * seconds
	}
	return sum
}
