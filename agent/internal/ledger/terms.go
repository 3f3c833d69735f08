package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/share"
)

// draft works out the terms of a request's leases, or which rule forbids them.
func (l *Ledger) draft(e Ask) (Lease, *Refusal) {
	policy := l.config.Policy
	record := Lease{Owner: e.Caller.User, Name: e.Name, RequestID: e.RequestID, Spec: e.Spec, Created: l.now, Class: cmp.Or(e.Class, config.DefaultClass)}
	class, known := policy.Classes[config.Name(record.Class)]
	team, teamRefusal := l.teamFor(e)
	record.Team = team
	record.Terms = Terms{Idle: class.Idle.Duration, Preemptible: class.Preemptible, HardOnly: class.HardOnly, Destroy: class.Destroy, Spread: class.Spread}
	if e.Idle > 0 && (record.Terms.Idle == 0 || e.Idle < record.Terms.Idle) {
		record.Terms.Idle = e.Idle
	}
	record.TTL = cmp.Or(class.TTL.Duration, class.MaxTTL.Duration)
	if e.Bound {
		record.Holder = Holder{ID: e.Caller.Process, Boot: l.boot}
	} else {
		record.TTL = cmp.Or(class.TTL.Duration, policy.DefaultTTL.Duration)
	}
	record.TTL = cmp.Or(e.TTL, min(record.TTL, l.maxTTL(record.Class)))

	if e.NoExpiry {
		record.TTL = 0
	}

	var refusal *Refusal
	switch {
	case e.Spec.Share == share.Share{}:
		refusal = refuse(ReasonNoMemoryFigure, "every share needs a memory figure, or its neighbours could not be protected\nadd a size such as 4GiB, or a fraction such as 0.25")
	case !known:
		refusal = refuse(ReasonInvalid, "there is no class %q, only %s", record.Class, join(slices.Sorted(maps.Keys(policy.Classes))))
	case len(class.Groups) > 0 && !config.InAny(e.Caller.Groups, class.Groups) && !l.IsAdmin(e.Caller):
		refusal = refuse(ReasonNotAllowed, "class %s is for the groups %s\nchoose another --class, or ask an admin", record.Class, join(class.Groups))
	case class.HardOnly && (e.Spec.Isolation == MPS || e.Spec.Isolation == Timeslice):
		refusal = refuse(ReasonClassForbids, "class %s needs hard isolation, which %s does not give\nuse --isolation hard, or another --class", record.Class, e.Spec.Isolation)
	case class.NeverIdle && e.Idle > 0:
		refusal = refuse(ReasonClassForbids, "class %s is never reclaimed as idle\ndrop --idle, or use another --class", record.Class)
	case e.Idle > record.Terms.Idle:
		refusal = refuse(ReasonClassForbids, "class %s is reclaimed after %s idle at the latest\nask for less, or use another --class", record.Class, class.Idle)
	case e.Spec.Share.Fraction > policy.MaxFraction:
		refusal = refuse(ReasonFractionTooLarge, "%s is above max_fraction, %.4g: it is a whole card in disguise\nask for whole, or for %.4[2]g or less", e.Spec.Share.Describe(), policy.MaxFraction)
	case e.NoExpiry && e.TTL > 0:
		refusal = refuse(ReasonInvalid, "a lease has a ttl or no expiry, not both")
	case e.NoExpiry && !l.IsAdmin(e.Caller):
		refusal = l.CheckAdmin(e.Caller, "hold a lease with no expiry")
	case e.Bound && e.Caller.Process.PID == 0:
		refusal = errUnseenCaller
	}
	return record, cmp.Or(l.checkAccess(e.Caller), refusal, e.Spec.check(), teamRefusal, l.checkTTL(e.TTL, record.Class))
}

func join[Text ~string](texts []Text) string {
	var plain []string
	for _, text := range texts {
		plain = append(plain, string(text))
	}
	return cmp.Or(strings.Join(plain, ", "), "none")
}

func (l *Ledger) teamFor(e Ask) (string, *Refusal) {
	own := l.config.Policy.TeamsOf(e.Caller.Groups)
	_, exists := l.config.Policy.Teams[config.Name(e.Team)]
	switch {
	case e.Team == "" && len(own) > 0:
		return string(own[0]), nil
	case e.Team == "" || slices.Contains(own, config.Name(e.Team)) || (exists && e.Caller.Operator):
		return e.Team, nil
	}
	return "", refuse(ReasonNotAllowed, "%s is not in team %q; teams come from Unix groups\nyour teams: %s", e.Caller.Name, e.Team, join(own))
}

func (l *Ledger) maxTTL(class string) time.Duration {
	policy := l.config.Policy
	return cmp.Or(policy.Classes[config.Name(class)].MaxTTL.Duration, policy.MaxTTL.Duration)
}

func (l *Ledger) checkTTL(ttl time.Duration, class string) *Refusal {
	if limit := l.maxTTL(class); ttl > limit {
		return refuse(ReasonTTLTooLong, "a hold of %s is longer than max_ttl, %s\nask for --ttl %[2]s or less, and renew it",
			share.FormatDuration(ttl), share.FormatDuration(limit))
	}
	return nil
}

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

func (l *Ledger) held(counts func(*lease) bool) (sum amount) {
	for _, le := range l.leases {
		if len(le.holds) > 0 && counts(le) {
			sum.leases++
			for _, h := range le.holds {
				sum.add(h.Grant)
			}
		}
	}
	return sum
}

func (le *lease) gpus() float64 {
	var sum amount
	for _, h := range le.holds {
		sum.add(h.Grant)
	}
	return sum.gpus
}

// checkCaps refuses grants that, with the leases that count, would pass a cap of their user or their team.
func (l *Ledger) checkCaps(r *request, asked amount, counts func(*lease) bool) *Refusal {
	policy, first := l.config.Policy, r.leases[0]
	check := func(who string, caps config.Caps, theirs func(*lease) bool) *Refusal {
		if caps == (config.Caps{}) {
			return nil
		}
		has := l.held(func(le *lease) bool { return counts(le) && theirs(le) })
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
			return refuse(ReasonCapReached, "%s would pass its %s\nask for less, or ask an admin to raise the cap", who, rule)
		}
		return refuse(ReasonCapReached, "%s would pass its %s\nrelease a lease, ask for less, or add --wait to queue", who, rule)
	}
	return cmp.Or(
		check("user "+first.Owner.Name, policy.CapsOf(first.Owner.Name), func(le *lease) bool { return le.Owner.UID == first.Owner.UID }),
		check("team "+first.Team, policy.Teams[config.Name(first.Team)].Caps(), func(le *lease) bool { return le.Team == first.Team }))
}
