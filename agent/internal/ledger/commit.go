package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// snapshotCards returns the cards that the driver has shown, as values.
func (l *Ledger) snapshotCards() place.Cards {
	cards := make(place.Cards, 0, len(l.cards))
	for _, c := range l.cards {
		if c.Present {
			cards = append(cards, c.Snapshot())
		}
	}
	return cards
}

// snapshot returns the host as policy sees it.
func (l *Ledger) snapshot() policy.Host {
	host := policy.Host{Config: l.config, Now: l.now, Cards: l.snapshotCards(), Problem: l.hostProblem(), Bookings: l.bookings(), Spending: l.spending}
	for _, e := range l.entries {
		if len(e.allocations) == 0 {
			continue
		}
		amount := policy.Amount{Leases: 1}
		for _, a := range e.allocations {
			amount.Add(&a.Allocation)
		}
		host.Leases = append(host.Leases, policy.Lease{
			Lease: &e.Lease.Lease, Amount: amount, Granted: e.IsGranted(), Ending: e.IsLeaving(), Busy: e.hasProcesses() || e.Terms.Restartable,
			Isolation: e.allocations[0].Isolation, MayMove: l.mayMove(e),
		})
	}
	host.MarkBorrowers()
	return host
}

// commit has a plan take effect. The receivers are the leases that its Admit steps are for.
// The plan is first checked against the cards as they are now, and one that fails the check changes nothing.
func (l *Ledger) commit(plan place.Plan, receivers []*entry) *refusal.Error {
	refused := l.check(plan)
	if refused == nil {
		l.carryOutPlan(plan, receivers)
	}
	return refused
}

func (l *Ledger) check(plan place.Plan) *refusal.Error {
	if err := plan.Check(l.snapshotCards()); err != nil {
		l.out.Bugs = append(l.out.Bugs, err)
		return refusal.New(refusal.Hardware, "fracgpud made a plan that is not safe, and has dropped it (%v); please report this", err)
	}
	return nil
}

// carryOutPlan is for a plan that has passed its check, or a part of one.
func (l *Ledger) carryOutPlan(plan place.Plan, receivers []*entry) {
	for _, step := range plan {
		switch step := step.(type) {
		case place.Destroy:
			l.byUUID[step.Card].PlanDestroy(step.Serial)
		case place.Create:
			l.byUUID[step.Card].PlanInstance(step.Instance)
		case place.Extend:
			l.byUUID[step.Card].PlanCompute(step.Serial, step.Slices)
		case place.Admit:
			a := receivers[step.Replica].allocationToPlace()
			a.Allocation = step.Allocation.Allocation
			if a.Lease.IsGranted() {
				a.Device = "" // it counts as lost until it is admitted
			}
			c := l.byUUID[a.Card]
			c.Add(a)
			c.RetryNow()
		case place.End:
			l.reclaim(l.byID[step.Lease], step.Reason, step.Detail)
		case place.Vacate:
			l.vacate(l.byID[step.Lease])
		}
	}
}

// allocationToPlace returns an allocation of the lease that has lost its place, or else a new one.
func (e *entry) allocationToPlace() *card.Allocation {
	if i := slices.IndexFunc(e.allocations, func(a *card.Allocation) bool { return a.On == nil }); i >= 0 {
		return e.allocations[i]
	}
	return e.addAllocation()
}
