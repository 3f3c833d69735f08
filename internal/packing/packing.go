// Package packing holds the rule by which MIG instances are placed on a card. The daemon places by it, and the DRA driver orders its devices by it.
package packing

import (
	"math/bits"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Mask is a set of memory slices.
type Mask uint64

// Span returns the slices that an instance occupies.
func Span(start, size int) Mask { return (1<<size - 1) << start }

// Count returns the number of slices in the set.
func (m Mask) Count() int { return bits.OnesCount64(uint64(m)) }

// FreeStarts returns the starts at which the profile fits beside the slices that are taken.
func FreeStarts(profile gpu.Profile, taken Mask) []int {
	return slices.DeleteFunc(slices.Clone(profile.Starts), func(start int) bool {
		return Span(start, profile.Size)&taken != 0
	})
}

// Union returns the slices that any of the spans has.
func Union(spans []Mask) (all Mask) {
	for _, span := range spans {
		all |= span
	}
	return all
}

// Cost is what occupying span takes from future requests, on a card whose instances have the given spans.
// Each placement that it overlaps weighs the square of its size, which keeps room for large profiles.
// It weighs a quarter as much for each instance that is in its way already, which lets a nearly empty card drain.
func Cost(profiles gpu.Profiles, instances []Mask, span Mask) int {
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
