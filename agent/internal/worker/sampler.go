package worker

import (
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/nvml"
)

const faultInterval = time.Second

// Sample measures the card and listens for its faults, until stopped is closed.
// It runs beside Do, so that neither a slow step nor a slow sample holds up the other.
func (w *Worker) Sample(interval func() time.Duration, post func(ledger.Event), stopped <-chan struct{}) {
	var sampledAt time.Time
	var measured []gpu.Instance
	lastXid, complete := 0, false
	for {
		beat := min(faultInterval, interval())
		w.meterLock.Lock()
		faults, watching := w.meter.Faults()
		w.meterLock.Unlock()
		for _, fault := range faults {
			if fault.Xid != 0 {
				lastXid = fault.Xid
			}
			post(ledger.Faulted{Card: w.card.UUID, Fault: fault})
		}

		if state := w.shown.Load(); state != nil {
			ids, changed := w.compareInstances(state, measured)
			if measured = state.Instances; changed || !complete || len(faults) > 0 || time.Since(sampledAt) >= interval()-beat/2 {
				var sample gpu.Sample
				sampledAt = time.Now()
				if sample, complete = w.meter.Measure(ids); watching {
					sample.Card[gpu.FieldXid] = float64(lastXid)
				}
				post(ledger.Sampled{Card: w.card.UUID, Sample: sample})
			}
		}
		select {
		case <-stopped:
			return
		case <-time.After(untilNext(beat)):
		}
	}
}

// untilNext has all cards wake together, since waking is most of what a daemon at rest costs.
func untilNext(beat time.Duration) time.Duration {
	const least = 150 * time.Millisecond // two samples must be over 100 ms apart
	now := time.Now()
	return now.Add(least).Truncate(beat).Add(beat).Sub(now)
}

// compareInstances returns what to measure, and whether that differs from last time.
func (w *Worker) compareInstances(state *gpu.State, measured []gpu.Instance) (ids []int, changed bool) {
	if !state.MIG {
		return []int{nvml.WholeCard}, len(measured) > 0
	}
	for _, in := range state.Instances {
		ids = append(ids, in.ID)
		if !slices.ContainsFunc(measured, func(old gpu.Instance) bool { return old.ID == in.ID && slices.Equal(old.Computes, in.Computes) }) {
			w.meter.Forget(in.ID)
			changed = true
		}
	}
	return ids, changed
}
