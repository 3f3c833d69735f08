package place

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Mask is a set of memory slices.
type Mask uint64

// Span returns the slices that an instance occupies.
func Span(start, size int) Mask { return (1<<size - 1) << start }

func spanOf(in *record.Instance) Mask { return Span(in.Start, in.Size) }

// Count returns the number of slices in the set.
func (m Mask) Count() int { return bits.OnesCount64(uint64(m)) }

// FreeStarts returns the starts at which the profile fits beside the slices that are taken.
func FreeStarts(profile gpu.Profile, taken Mask) []int {
	return slices.DeleteFunc(slices.Clone(profile.Starts), func(start int) bool {
		return Span(start, profile.Size)&taken != 0
	})
}

// union returns the slices that any of the spans has.
func union(spans []Mask) (all Mask) {
	for _, span := range spans {
		all |= span
	}
	return all
}

// packingCost is what occupying span takes from future requests, on a card whose instances have the given spans.
// Each placement that it overlaps weighs the square of its size, which keeps room for large profiles.
// It weighs a quarter as much for each instance that is in its way already, which lets a nearly empty card drain.
func packingCost(profiles gpu.Profiles, instances []Mask, span Mask) int {
	const unobstructed = 1 << 16 // stays whole through the eight instances that a card can have
	cost := 0
	for i := range profiles {
		profile := &profiles[i]
		if profile.Name.Suffix != "" {
			continue // a variant has the placements of its plain twin
		}
		for _, start := range profile.Starts {
			future := Span(start, profile.Size)
			if future&span == 0 {
				continue
			}
			weight := unobstructed * profile.Size * profile.Size
			for _, instance := range instances {
				if future&instance != 0 {
					weight /= 4
				}
			}
			cost += weight
		}
	}
	return cost
}

// Arrange finds a start for each wanted profile, in the order given, so that all of them fit at once.
func Arrange(wanted []gpu.Profile, taken Mask) (starts []int, ok bool) {
	order := make([]int, len(wanted))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(wanted[b].Size, wanted[a].Size) })

	starts = make([]int, len(wanted))
	deadEnds := map[Mask]bool{} // every profile takes a slice, so the mask also tells the depth
	var place func(rest []int, taken Mask) bool
	place = func(rest []int, taken Mask) bool {
		if len(rest) == 0 {
			return true
		}
		if deadEnds[taken] {
			return false
		}
		profile := wanted[rest[0]]
		for _, start := range FreeStarts(profile, taken) {
			starts[rest[0]] = start
			if place(rest[1:], taken|Span(start, profile.Size)) {
				return true
			}
		}
		deadEnds[taken] = true
		return false
	}
	return starts, place(order, taken)
}
