package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/share"
)

// amount is what caps count.
type amount struct {
	gpus              float64
	memoryMiB, leases int
}

const slack = 1e-3 // fractions are rounded

func (a *amount) add(grant Grant) {
	a.gpus += cmp.Or(grant.Fraction, 1) // a vGPU of an unknown card counts as a card
	a.memoryMiB += grant.MemoryMiB
}

func amountOf(grants [][]Grant) amount {
	sum := amount{leases: len(grants)}
	for _, grant := range slices.Concat(grants...) {
		sum.add(grant)
	}
	return sum
}

func (a amount) plus(b amount) amount {
	return amount{a.gpus + b.gpus, a.memoryMiB + b.memoryMiB, a.leases + b.leases}
}

func (le *lease) amount() amount {
	sum := amount{leases: min(len(le.holds), 1)}
	for _, h := range le.holds {
		sum.add(h.Grant)
	}
	return sum
}

func (le *lease) gpus() float64 { return le.amount().gpus }

// party is who takes turns in the queue: a team, or a user who has none.
type party struct {
	team string
	uid  int
}

func partyOf(le *lease) party {
	if le.Team != "" {
		return party{team: le.Team}
	}
	return party{uid: le.Owner.UID}
}

// tally is what each user and each party holds.
type tally struct {
	users   map[int]amount
	parties map[party]amount
}

func newTally() tally { return tally{map[int]amount{}, map[party]amount{}} }

func (t tally) add(le *lease, held amount) {
	t.users[le.Owner.UID] = t.users[le.Owner.UID].plus(held)
	t.parties[partyOf(le)] = t.parties[partyOf(le)].plus(held)
}

// checkCaps refuses an amount that, with what is in the tally, would pass a cap of the request's user or team.
func (l *Ledger) checkCaps(r *request, asked amount, held tally) *Refusal {
	policy, first := l.config.Policy, r.leases[0]
	return cmp.Or(
		checkCap("user", first.Owner.Name, policy.CapsOf(first.Owner.Name), held.users[first.Owner.UID], asked),
		checkCap("team", first.Team, policy.Teams[config.Name(first.Team)].Caps(), held.parties[partyOf(first)], asked))
}

func checkCap(kind, name string, caps config.Caps, has, asked amount) *Refusal {
	var rule string
	switch {
	case caps.MaxLeases != nil && has.leases+asked.leases > *caps.MaxLeases:
		rule = fmt.Sprintf("max_leases, %d: it has %d", *caps.MaxLeases, has.leases)
	case caps.MaxGPUs != nil && has.gpus+asked.gpus > *caps.MaxGPUs+slack:
		rule = fmt.Sprintf("max_gpus, %.4g: it has %.4g, and this is %.4g more", *caps.MaxGPUs, has.gpus, asked.gpus)
	case caps.MaxMemory != nil && has.memoryMiB+asked.memoryMiB > int(*caps.MaxMemory):
		rule = fmt.Sprintf("max_memory, %s: it has %s, and this is %s more",
			share.FormatSize(int(*caps.MaxMemory)), share.FormatSize(has.memoryMiB), share.FormatSize(asked.memoryMiB))
	default:
		return nil
	}
	if has.leases == 0 {
		return refuse(ReasonCapReached, "%s %s would pass its %s\nask for less, or ask an admin to raise the cap", kind, name, rule)
	}
	return refuse(ReasonCapReached, "%s %s would pass its %s\nrelease a lease, ask for less, or add --wait to queue", kind, name, rule)
}
