package ledger

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Gauges lists the leases that can be reclaimed as idle, and whose activity the driver does not measure.
func (l *Ledger) Gauges() []lease.Gauge {
	var gauges []lease.Gauge
	for _, e := range l.entries {
		if !e.IsLive() || e.Terms.Idle == 0 || !e.anyAllocation(l.isUnmeasured) {
			continue
		}
		gauge := lease.Gauge{Lease: e.ID, Interval: e.GaugeInterval()}
		for _, process := range e.processes() {
			gauge.Processes = append(gauge.Processes, process.ID)
		}
		for _, member := range e.Members() {
			gauge.Processes = append(gauge.Processes, member.ID)
		}
		gauges = append(gauges, gauge)
	}
	return gauges
}

func (l *Ledger) isUnmeasured(a *card.Allocation) bool {
	_, measured := a.Activity(l.now)
	return len(a.Processes) > 0 && !measured
}

// CPUTimes brings the readings of gauges, by lease.
type CPUTimes map[string]time.Duration

func (times CPUTimes) apply(l *Ledger) {
	for id, cpu := range times {
		if e := l.byID[id]; e != nil {
			e.NoteProgress(l.now, cpu, gpu.MemoryOf(e.processes()))
		}
	}
}
