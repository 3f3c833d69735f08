package family

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// CPUTimes returns how much CPU time each gauge's processes and their descendants have used.
// A lease with a process that cannot be read is left out, and so counts as busy.
func CPUTimes(gauges []lease.Gauge) map[string]time.Duration {
	table, err := proc.ReadTable()
	if err != nil {
		return nil
	}
	times := map[string]time.Duration{}
	for _, gauge := range gauges {
		if cpu, complete := cpuTimeOf(gauge.Processes, table); complete {
			times[gauge.Lease] = cpu
		}
	}
	return times
}

func cpuTimeOf(processes []proc.ID, table proc.Table) (sum time.Duration, complete bool) {
	counted := map[proc.ID]bool{}
	for _, id := range processes {
		if counted[id] {
			continue
		}
		info, err := proc.Find(id.PID)
		if err != nil || info.ID != id {
			return 0, false
		}
		for _, one := range append(table.Descendants(id.PID), info) {
			if !counted[one.ID] {
				counted[one.ID] = true
				sum += one.CPU
			}
		}
	}
	return sum, true
}
