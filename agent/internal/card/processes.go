package card

import (
	"cmp"
	"crypto/subtle"
	"math"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// attributeProcesses gives each process on the card to the allocation that it belongs to, or counts it as unleased.
func (c *Card) attributeProcesses(at Moment) {
	earlier := map[proc.ID]*Allocation{}
	for _, a := range c.Allocations {
		for _, process := range a.Processes {
			earlier[process.ID] = a
		}
		a.Processes = nil
	}
	c.Unleased = nil
	for _, process := range c.State.Processes {
		a := c.allocationOf(process, earlier[process.ID])
		if a == nil {
			c.Unleased = append(c.Unleased, process)
			continue
		}
		a.Processes = append(a.Processes, process)
		if earlier[process.ID] != a {
			a.joinedAt = at.Now
		}
	}
}

// allocationOf asks the evidence in the order of its strength: descent, the lease's key, the instance, the owner.
// None of them lets a user put a process on a lease that they could not use anyway.
func (c *Card) allocationOf(process gpu.Process, earlier *Allocation) *Allocation {
	var possible []*Allocation
	for _, a := range c.Allocations {
		if a.Lease.IsGranted() && a.CurrentDevice() == process.Device && !slices.Contains(a.PriorProcesses, process.ID) {
			possible = append(possible, a)
		}
	}
	for _, evidence := range []func(*Allocation) bool{
		func(a *Allocation) bool { return a.Lease.IsDescendant(process) },
		func(a *Allocation) bool { return hasKey(process, a.Lease.Key) },
		func(a *Allocation) bool { return a.Isolation == record.MIG && a.Gated },
		func(a *Allocation) bool { return a == earlier },
	} {
		if i := slices.IndexFunc(possible, evidence); i >= 0 {
			return possible[i]
		}
	}
	owned := slices.DeleteFunc(possible, func(a *Allocation) bool { return a.Lease.Owner.UID != process.UID })
	// Its owner's browser or display server is on the card whether or not they have a lease.
	if len(owned) == 0 || process.IsDesktop() {
		return nil
	}
	// Of its owner's leases, prefer one that is not ending, and then the one with the most to spare.
	spare := func(a *Allocation) int {
		if a.Lease.IsEnding() {
			return math.MinInt
		}
		return a.MemoryMiB - gpu.MemoryOf(a.Processes)
	}
	return slices.MaxFunc(owned, func(a, b *Allocation) int { return cmp.Compare(spare(a), spare(b)) })
}

// hasKey reports whether the process has the key. A container may have several.
func hasKey(process gpu.Process, key string) bool {
	for has := range strings.SplitSeq(process.Key, ",") {
		if has != "" && subtle.ConstantTimeCompare([]byte(has), []byte(key)) == 1 {
			return true
		}
	}
	return false
}

// OverLimit returns the processes that take a soft share past its memory. The oldest that fit in it together are not among them.
func (a *Allocation) OverLimit() []gpu.Process {
	limit := a.MemoryMiB
	if len(a.Processes) == 1 && a.Processes[0].ViaMPS {
		limit += a.OverheadMiB // MPS limits what a client allocates, and NVML counts its context on top
	}
	if !a.Isolation.IsSoft() || gpu.MemoryOf(a.Processes) <= limit {
		return nil
	}
	oldestFirst := slices.SortedFunc(slices.Values(a.Processes), func(x, y gpu.Process) int {
		return cmp.Or(cmp.Compare(x.Start, y.Start), cmp.Compare(x.PID, y.PID))
	})
	var over []gpu.Process
	keptMiB := 0
	for _, process := range oldestFirst {
		if keptMiB+process.MemoryMiB <= limit {
			keptMiB += process.MemoryMiB
		} else {
			over = append(over, process)
		}
	}
	return over
}
