package ledger

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Holdings returns what the granted leases and the reported unleased processes have held so far, as if they ended now.
func (l *Ledger) Holdings() []record.Event {
	var all []record.Event
	for _, e := range l.entriesWhere((*entry).IsGranted) {
		all = append(all, record.Event{Time: l.now, Lease: e.ID, Owner: e.Owner, Held: e.holding(l.now)})
	}
	for c, uses := range l.unleased {
		for _, use := range uses {
			all = append(all, use.event(c, l.now))
		}
	}
	return all
}

func (e *entry) holding(now time.Time) *record.Holding {
	held := &record.Holding{Team: e.Team, Name: e.Name, From: e.HoldsFrom(), Use: e.Use(now)}
	for _, a := range e.allocations {
		one := record.HeldShare{Fraction: a.Fraction, Part: a.Fraction}
		if a.On != nil && a.On.Present {
			one.Model = a.On.Facts.Model
			if a.On.Facts.VGPU {
				one.Part = float64(a.MemoryMiB) / float64(a.On.Facts.UsableMiB)
			}
		}
		held.Shares = append(held.Shares, one)
	}
	if len(e.allocations) == 0 {
		return held // it is paused
	}
	held.Sizing = e.sizing()
	if held.Sizing.PeakMiB > 0 {
		stats, heldFor := e.Measured()
		held.Advice = explain.Advice(e.allocations[0].Allocation, stats, heldFor, held.Sizing)
	}
	return held
}

// sizing goes by the lease's first share. With no card to compare it to, it has only the peaks.
func (e *entry) sizing() record.Sizing {
	stats, _ := e.Measured()
	if len(e.allocations) == 0 || e.allocations[0].On == nil || !e.allocations[0].On.Present {
		return record.Sizing{PeakMiB: stats.PeakMiB, Compute: stats.Compute}
	}
	first := e.allocations[0]
	return explain.Sizing(first.Allocation, stats, first.On.Facts.UsableMiB, first.On.State.Profiles)
}

// emitWithHolding emits an event that closes the account of the room that the lease has had so far.
func (l *Ledger) emitWithHolding(e *entry, event record.Event, held *record.Holding) {
	held.GoesOn = true
	held.Advice = ""
	event.Held = held
	l.emit(event)
	e.BeginHolding(l.now)
}
