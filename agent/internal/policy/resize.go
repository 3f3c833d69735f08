package policy

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// resizing returns the lease as a request for the new spec, and a pass on the host without the lease.
func (p *Pass) resizing(id string, spec record.Spec) (*Waiter, *Pass) {
	resized := *p.leases[id]
	changed := *resized.Lease
	changed.Spec = spec
	resized.Lease = &changed
	rest := NewPass(p.host.keeping(func(lease *Lease) bool { return lease.ID != id }))
	rest.reservations = p.reservations
	return p.asWaiter(&resized), rest
}

// checkGrowth applies the caps and guarantees to a lease that gets larger. One may always get smaller.
func (p *Pass) checkGrowth(old *Lease, spec record.Spec, amount Amount) *refusal.Error {
	if amount.GPUs <= old.Amount.GPUs && amount.MemoryMiB <= old.Amount.MemoryMiB {
		return nil
	}
	w := &Waiter{Draft: *old.Lease}
	w.Draft.Spec = spec
	verdict, _ := p.checkRules(w, amount)
	return verdict.Refusal
}

// ResizeInPlace returns a lease's soft allocation at the new size.
func (p *Pass) ResizeInPlace(id string, a record.Allocation, spec record.Spec) (record.Allocation, *refusal.Error) {
	w, rest := p.resizing(id, spec)
	if refused := checkShare(p.host.Config, spec); refused != nil {
		return a, refused
	}
	c := p.respecting(p.host.Cards, w).Find(a.Card)
	resized, obstacle := c.Resized(a, w.Placement)
	if obstacle != nil {
		reason := refusal.NoRoom
		if slices.Contains([]place.Cause{place.TooLarge, place.AboveMaxFraction, place.SmallerThanContext, place.VGPUTooSmall}, obstacle.Cause) {
			reason = refusal.NeverFits
		}
		return a, refusal.New(reason, "lease %s cannot become %s where it is: GPU %d %s", id, spec.Share.Describe(), c.Index, explain.Obstacle(c, w.Placement, obstacle))
	}
	amount := Amount{Leases: 1}
	amount.Add(&resized)
	return resized, rest.checkGrowth(p.leases[id], spec, amount)
}

// CutAnew returns a plan that gives a MIG lease the new spec, once it has left its room.
func (p *Pass) CutAnew(id string, spec record.Spec) (place.Plan, *refusal.Error) {
	w, rest := p.resizing(id, spec)
	w.Placement = w.Placement.Only(record.MIG)
	if refused := checkShare(p.host.Config, spec); refused != nil {
		return nil, refused
	}
	plan := rest.respecting(rest.host.Cards, w).Place(w.Placement)
	if plan == nil {
		return nil, rest.Explain(w).Refusal
	}
	return plan, rest.checkGrowth(p.leases[id], spec, amountOf(plan))
}
