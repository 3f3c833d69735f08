package ledger

import (
	"cmp"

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

// borrows reports whether the GPUs would have to come out of another team's guarantee.
func (b *budget) borrows(team string, gpus float64) bool {
	if b == nil {
		return false
	}
	beyondOwn := gpus - min(gpus, b.own[team])
	return beyondOwn > slack && b.common-beyondOwn < -slack
}

func (b *budget) spend(team string, gpus float64) {
	if b != nil {
		own := min(gpus, b.own[team])
		b.own[team] -= own
		b.common -= gpus - own
	}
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
			le.borrowing = preemptible && b.borrows(le.Team, le.gpus())
			if b.spend(le.Team, le.gpus()); le.borrowing && !was && le.granted {
				l.notify("borrowing", le, "it now borrows from another team's guarantee, and is preempted if they need it")
			}
		}
	}
}

// check keeps a lease that could not be taken back out of other teams' guarantees.
func (b *budget) check(le *lease, asked amount) *Refusal {
	if !le.Terms.Preemptible && b.borrows(le.Team, asked.gpus) {
		return refuse(ReasonNoRoom, "the room that is left is guaranteed to other teams, and class %s cannot borrow it, as it is never preempted\n"+
			"use a class that can, such as batch, or add --wait to queue", le.Class)
	}
	return nil
}

// entitled reports whether the request lies within its team's guarantee.
func (l *Ledger) entitled(r *request, teamHolds float64) bool {
	guaranteed := l.config.Policy.Teams[config.Name(r.leases[0].Team)].GuaranteedGPUs
	return guaranteed > 0 && teamHolds+l.sizeOf(r).gpus <= guaranteed+slack
}
