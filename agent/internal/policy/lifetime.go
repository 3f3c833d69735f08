package policy

import (
	"cmp"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

// ttlFor returns how long the request's lease lasts, or 0 if it does not expire.
func ttlFor(settings *config.Config, className string, r Request) time.Duration {
	class := settings.Policy.Classes[config.Name(className)]
	var usual time.Duration
	switch {
	case r.NoExpiry:
		return 0
	case r.TTL > 0:
		return r.TTL
	case maxRunTime(settings, className, r) > 0:
		limit := maxRunTime(settings, className, r)
		return min(cmp.Or(class.TTL.Duration, limit), limit)
	case r.Bound:
		usual = cmp.Or(class.TTL.Duration, class.MaxTTL.Duration) // it ends with its command, so only its class limits it
	default:
		usual = cmp.Or(class.TTL.Duration, settings.Policy.DefaultTTL.Duration)
	}
	return min(usual, maxTTL(settings, className))
}

// maxTTL returns the longest ttl that a lease of the class may have.
func maxTTL(settings *config.Config, class string) time.Duration {
	return cmp.Or(settings.Policy.Classes[config.Name(class)].MaxTTL.Duration, settings.Policy.MaxTTL.Duration)
}

// checkTTL refuses a ttl that is too long for the class.
func checkTTL(settings *config.Config, class string, ttl time.Duration) *refusal.Error {
	limit := maxTTL(settings, class)
	if ttl <= limit {
		return nil
	}
	return refusal.New(refusal.TTLTooLong, "a lease of %s is longer than max_ttl, %s\nask for --ttl %[2]s or less, and renew it",
		share.FormatDuration(ttl), share.FormatDuration(limit))
}

// maxRunTime returns for how long the request's command may run at most, renewals included, or 0 for no such limit.
func maxRunTime(settings *config.Config, class string, r Request) time.Duration {
	if !r.Bound || r.Caller.IsAdmin(settings) || settings.Policy.Classes[config.Name(class)].MaxTTL.Duration > 0 {
		return 0
	}
	return time.Duration(settings.Policy.MaxRunTime)
}

func checkRunTime(limit, total time.Duration) *refusal.Error {
	if limit == 0 || total <= limit {
		return nil
	}
	return refusal.New(refusal.TTLTooLong, "a run of %s is longer than max_run_time, %s\nhave the job save its work and start it again, or ask an admin",
		share.FormatDuration(total), share.FormatDuration(limit))
}

// RenewalTTL returns how long a lease lasts from now after a renewal. With a ttl of 0 that is as long as last time, or as the rules allow.
func RenewalTTL(settings *config.Config, caller Caller, lease *record.Lease, ttl time.Duration, now time.Time) (time.Duration, *refusal.Error) {
	if refused := checkTTL(settings, lease.Class, ttl); refused != nil {
		return 0, refused
	}
	limit := lease.Terms.MaxRunTime
	if caller.IsAdmin(settings) {
		limit = 0
	}
	age := now.Sub(lease.Created)
	if ttl > 0 {
		return ttl, checkRunTime(limit, age+ttl)
	}
	ttl = min(lease.TTL, maxTTL(settings, lease.Class))
	if limit == 0 {
		return ttl, nil
	}
	if !lease.Expires.Before(lease.Created.Add(limit)) {
		return 0, checkRunTime(limit, lease.Expires.Sub(lease.Created)+ttl)
	}
	return min(ttl, limit-age), nil
}
