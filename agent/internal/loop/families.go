package loop

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/family"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

const familyInterval = 300 * time.Millisecond

// FollowFamilies tells the ledger which processes each bound lease has, until ctx ends.
func (l *Loop) FollowFamilies(ctx context.Context) {
	for {
		made := l.cgroups().Made() // before the leases are read, so that a new cgroup is never taken for a dead lease's
		bindings, err := l.scanFamilies(ctx, false)
		if err != nil {
			return
		}
		for _, id := range made {
			if _, live := bindings[id]; !live {
				l.cgroups().Remove(id)
			}
		}
		time.Sleep(familyInterval)
		if len(bindings)+len(made) == 0 {
			select {
			case <-l.bound:
			case <-ctx.Done():
			}
		}
	}
}

func (l *Loop) cgroups() family.Cgroups {
	return family.Cgroups{Root: l.host.Root, Links: filepath.Join(l.host.RunDir, "cgroups")}
}

func (l *Loop) scanFamilies(ctx context.Context, thorough bool) (map[string]lease.Binding, error) {
	l.scanning.Lock() // reports must reach the ledger in the order in which they were made
	defer l.scanning.Unlock()
	bindings, err := Read(ctx, l, (*ledger.Ledger).Bindings)
	for _, report := range l.families.Scan(bindings, thorough) {
		l.Post(ledger.Family(report))
	}
	return bindings, err
}

// Rescan brings the families up to date, so that a command that has just exited is not waited for.
func (l *Loop) Rescan(ctx context.Context) { _, _ = l.scanFamilies(ctx, false) }

// Attach puts the caller, and all that it will start, on a lease.
func (l *Loop) Attach(ctx context.Context, caller policy.Caller, id string) ([]ledger.LeaseView, error) {
	var refused *refusal.Error
	view, err := Read(ctx, l, func(book *ledger.Ledger) (found ledger.LeaseView) {
		found, refused = book.MayAttach(id, caller)
		return found
	})
	if err != nil {
		return nil, err
	}
	if refused != nil {
		return nil, refused
	}
	cgroup := view.Holder.Cgroup
	if view.Holder.Attached {
		// The holder is about to exit and leave children behind. This is the last moment at which they are its descendants.
		_, _ = l.scanFamilies(ctx, true)
	} else if !l.Config().HandsOff {
		cgroup, err = l.cgroups().Confine(ctx, view.Lease, caller.Process)
		if err != nil {
			slog.Warn("the lease gets no cgroup; its processes are followed by descent", "lease", id, "error", err)
		}
	}
	return l.Call(ctx, func(ticket ledger.Ticket) ledger.Input {
		return ledger.Attach{Ticket: ticket, Caller: caller, ID: id, Cgroup: cgroup}
	})
}

// FollowProgress tells the ledger how much CPU the leases use whose idleness is judged by that, until ctx ends.
func (l *Loop) FollowProgress(ctx context.Context) {
	for {
		gauges, err := Read(ctx, l, (*ledger.Ledger).Gauges)
		if err != nil {
			return
		}
		pause := time.Second
		if len(gauges) > 0 {
			l.Post(ledger.CPUTimes(family.CPUTimes(gauges)))
			pause = slices.MinFunc(gauges, func(a, b lease.Gauge) int { return cmp.Compare(a.Interval, b.Interval) }).Interval
		}
		time.Sleep(pause)
	}
}
