package ledger

import (
	"cmp"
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
