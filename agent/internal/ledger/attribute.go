package ledger

import (
	"cmp"
	"crypto/subtle"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// attribute gives each process on the card to the hold that it belongs to, or counts it as a stray.
func (l *Ledger) attribute(c *card) {
	earlier := map[proc.ID]*hold{}
	c.strays = nil
	for _, h := range c.holds {
		for _, process := range h.processes {
			earlier[process.ID] = h
		}
		h.processes = nil
	}
	for _, process := range c.state.Processes {
		if h := c.holdOf(process, earlier[process.ID]); h != nil {
			if h.processes = append(h.processes, process); earlier[process.ID] != h {
				h.joinedAt = l.now
			}
		} else {
			c.strays = append(c.strays, process)
		}
	}
}

// holdOf asks the evidence in the order of its strength: descent, the lease's key, the instance, the owner.
// None of them lets a user put a process on a lease that they could not use anyway.
func (c *card) holdOf(process gpu.Process, earlier *hold) *hold {
	candidates := slices.DeleteFunc(slices.Clone(c.holds), func(h *hold) bool {
		return !h.lease.granted || h.device() != process.Device || slices.Contains(h.Bystanders, process.ID)
	})
	for _, ties := range []func(*hold) bool{
		func(h *hold) bool { return h.lease.fathered(process) },
		func(h *hold) bool {
			return slices.ContainsFunc(strings.Split(process.Key, ","), func(key string) bool { // a container may have several
				return key != "" && subtle.ConstantTimeCompare([]byte(key), []byte(h.lease.Key)) == 1
			})
		},
		func(h *hold) bool { return h.Isolation == MIG && h.Gated },
		func(h *hold) bool { return h == earlier },
	} {
		if i := slices.IndexFunc(candidates, ties); i >= 0 {
			return candidates[i]
		}
	}
	owned := slices.DeleteFunc(candidates, func(h *hold) bool { return h.lease.Owner.UID != process.UID })
	// Its owner's browser or display server is on the card whether or not they have a lease.
	if len(owned) == 0 || process.IsDesktop() {
		return nil
	}
	// Of its owner's leases, one that lives on, and then the one with the most to spare.
	spare := func(h *hold) int {
		if h.lease.ending() {
			return -1 << 30
		}
		return h.MemoryMiB - memoryOf(h.processes)
	}
	return slices.MaxFunc(owned, func(a, b *hold) int { return cmp.Compare(spare(a), spare(b)) })
}

// fathered reports whether the process descends from the lease's attached holder.
func (le *lease) fathered(process gpu.Process) bool {
	return le.Holder.Attached && (slices.Contains(process.Lineage, le.Holder.ID) ||
		slices.ContainsFunc(le.family, func(m Member) bool { return m.ID == process.ID }))
}
