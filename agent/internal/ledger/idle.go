package ledger

import (
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/internal/share"
)

// watchIdle reclaims a lease that has had no process, or no measured activity, for its idle time.
func (l *Ledger) watchIdle(le *lease) {
	limit := le.Terms.Idle
	if limit == 0 {
		return
	}
	if le.activeAt.IsZero() || l.active(le) {
		le.activeAt, le.idleWarned = l.now, false
	}
	notice := min(l.config.Policy.ExpiryWarning.Duration, limit/2)
	switch idle := l.now.Sub(le.activeAt); {
	case idle >= limit && le.idleWarned:
		l.end(le, Idle, "reclaimed after "+share.FormatDuration(limit)+" idle")
	case idle >= limit-notice && !le.idleWarned:
		le.activeAt, le.idleWarned = l.now.Add(notice-limit), true // however late the warning is, it gets its full time
		l.notify("idle_warning", le, fmt.Sprintf("it is idle, and is reclaimed in %s unless it is used", share.FormatDuration(notice)))
	}
}

// active gives the lease the benefit of every doubt.
func (l *Ledger) active(le *lease) bool {
	for _, h := range le.holds {
		if h.card == nil || !h.card.healthy() || !h.ready() {
			return true
		}
		part, measured := l.activity(h)
		if len(h.processes) > 0 && (!measured || part > 0 || !h.card.sampledAt.After(h.joinedAt)) {
			return true
		}
	}
	return false
}

// ClockJump says that the wall clock has moved by that much more than time has passed: it was set, or the host was suspended.
// Every deadline moves with it, so each lease has as long left as it had.
type ClockJump struct{ By time.Duration }

func (e ClockJump) apply(l *Ledger) {
	shift := func(times ...*time.Time) {
		for _, t := range times {
			if !t.IsZero() {
				*t = t.Add(e.By)
			}
		}
	}
	shift(&l.queuePassAt, &l.resetEndedAt)
	for _, le := range l.leases {
		shift(&le.Created, &le.Expires, &le.End.At, &le.activeAt, &le.statsAt, &le.statsSavedAt)
		le.dirty = true
	}
	for _, r := range l.requests {
		shift(&r.arrived, &r.freeingSince, &r.rounds.nextAt)
	}
	for id, at := range l.dying {
		l.dying[id] = at.Add(e.By)
	}
	for _, c := range l.cards {
		if shift(&c.lookedAt, &c.fullLookAt, &c.sampledAt, &c.Fault.At); c.running != nil {
			shift(&c.running.since)
		}
		for i := range c.Instances {
			shift(&c.Instances[i].idleSince, &c.Instances[i].stuck.retryAt, &c.Instances[i].Fault.At)
		}
		for _, h := range c.holds {
			shift(&h.joinedAt)
		}
		c.dirty = true
		c.retryNow()
	}
	l.changed = true
	l.notify("clock_jump", nil, fmt.Sprintf("the clock jumped by %s, and every deadline with it", e.By.Round(time.Second)))
}
