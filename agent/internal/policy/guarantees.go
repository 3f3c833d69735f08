package policy

import (
	"cmp"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// budget is the host's GPUs as the guarantees divide them: each team's own, and the rest for everyone.
// It is nil on a host without guarantees.
type budget struct {
	own    map[string]float64
	common float64
}

func (h *Host) newBudget() *budget {
	b := &budget{own: map[string]float64{}}
	for name, team := range h.Config.Policy.Teams {
		if team.GuaranteedGPUs > 0 {
			b.own[string(name)] = team.GuaranteedGPUs
			b.common -= team.GuaranteedGPUs
		}
	}
	if len(b.own) == 0 {
		return nil
	}
	for _, c := range h.Cards {
		if c.Mode != config.ModeOff {
			b.common += cmp.Or(c.Fraction, 1)
		}
	}
	return b
}

// IsOverpromised reports whether the guarantees add up to more GPUs than the host has.
func (h *Host) IsOverpromised() bool {
	b := h.newBudget()
	return b != nil && len(h.Cards) > 0 && b.common < -tolerance
}

// borrows reports whether the GPUs would have to come out of another team's guarantee.
func (b *budget) borrows(team string, gpus float64) bool {
	if b == nil {
		return false
	}
	beyondOwn := gpus - min(gpus, b.own[team])
	return beyondOwn > tolerance && b.common-beyondOwn < -tolerance
}

func (b *budget) spend(team string, gpus float64) {
	if b == nil {
		return
	}
	own := min(gpus, b.own[team])
	b.own[team] -= own
	b.common -= gpus - own
}

// check keeps a lease that could not be taken back out of other teams' guarantees.
func (b *budget) check(lease *record.Lease, asked Amount) *refusal.Error {
	if lease.Terms.Preemptible || !b.borrows(lease.Team, asked.GPUs) {
		return nil
	}
	return refusal.New(refusal.NoRoom, "the room that is left is guaranteed to other teams, and class %s cannot borrow it, as it is never preempted\n"+
		"use a class that can, such as batch, or add --wait to queue", lease.Class)
}

// MarkBorrowers works out which of the host's leases borrow from another team's guarantee.
// The budget goes first to those that cannot be preempted, and then to the oldest.
func (h *Host) MarkBorrowers() {
	b := h.newBudget()
	for _, preemptible := range []bool{false, true} {
		for i := range h.Leases {
			lease := &h.Leases[i]
			if lease.Terms.Preemptible != preemptible || lease.Ending {
				continue
			}
			lease.Borrowing = preemptible && b.borrows(lease.Team, lease.Amount.GPUs)
			b.spend(lease.Team, lease.Amount.GPUs)
		}
	}
}
