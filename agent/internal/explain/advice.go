package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Advice says whether an allocation was the wrong size for the way it was used, or returns "". The profiles are those of its card.
func Advice(a record.Allocation, used record.Stats, heldFor time.Duration, profiles gpu.Profiles) string {
	if used.PeakMiB == 0 {
		return ""
	}
	held := share.FormatSize(a.MemoryMiB)
	switch a.Isolation {
	case record.MIG:
		held = a.Profile
	case record.Whole:
		held = "a whole card"
	}
	long := max(10*time.Minute, heldFor/2)
	busy := used.Busy >= long
	tight := used.Tight >= long
	switch {
	case (busy || tight) && (a.Isolation == record.Whole || a.Fraction >= 1):
		return "" // there is nothing bigger
	case busy:
		return fmt.Sprintf("held %s, over half busy for %s: a bigger share or a whole card would be faster", held, share.FormatDuration(used.Busy))
	case tight:
		return fmt.Sprintf("held %s, near its memory for %s: ask for a bigger share or a whole card", held, share.FormatDuration(used.Tight))
	}
	if a.Isolation.IsSoft() {
		profiles = nil
	}
	const headroom = 1.2
	name, sizeMiB := smallestShare(int(float64(used.PeakMiB)*headroom), profiles)
	if sizeMiB*4 > a.MemoryMiB*3 {
		return "" // it would save less than a quarter
	}
	return fmt.Sprintf("held %s, peaked at %s: %s would do", held, share.FormatSize(used.PeakMiB), name)
}

// smallestShare names the smallest of the profiles that has the memory, or else a size in whole GiB.
func smallestShare(memoryMiB int, profiles gpu.Profiles) (name string, sizeMiB int) {
	enough := slices.DeleteFunc(slices.Clone(profiles), func(p gpu.Profile) bool { return p.MemoryMiB < memoryMiB || p.Name.Suffix != "" })
	if len(enough) == 0 {
		sizeMiB = (memoryMiB + 1023) / 1024 * 1024
		return share.FormatSize(sizeMiB), sizeMiB
	}
	best := slices.MinFunc(enough, func(a, b gpu.Profile) int {
		return cmp.Or(cmp.Compare(a.MemoryMiB, b.MemoryMiB), cmp.Compare(a.SMs, b.SMs))
	})
	return best.Name.String(), best.MemoryMiB
}
