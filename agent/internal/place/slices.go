package place

import (
	"cmp"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing"
)

func spanOf(in *record.Instance) packing.Mask { return packing.Span(in.Start, in.Size) }

// Arrange finds a start for each wanted profile, in the order given, so that all of them fit at once.
func Arrange(wanted []gpu.Profile, taken packing.Mask) (starts []int, ok bool) {
	order := make([]int, len(wanted))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(wanted[b].Size, wanted[a].Size) })

	starts = make([]int, len(wanted))
	deadEnds := map[packing.Mask]bool{} // every profile takes a slice, so the mask also tells the depth
	var place func(rest []int, taken packing.Mask) bool
	place = func(rest []int, taken packing.Mask) bool {
		if len(rest) == 0 {
			return true
		}
		if deadEnds[taken] {
			return false
		}
		profile := wanted[rest[0]]
		for _, start := range packing.FreeStarts(profile, taken) {
			starts[rest[0]] = start
			if place(rest[1:], taken|packing.Span(start, profile.Size)) {
				return true
			}
		}
		deadEnds[taken] = true
		return false
	}
	return starts, place(order, taken)
}
