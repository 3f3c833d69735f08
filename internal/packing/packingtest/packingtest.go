// Package packingtest has the requests on which ways of packing are compared, and the baseline.
package packingtest

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Cards is how many A100s the requests are for.
const Cards = 8

// The cases: each mix weighs the plain profiles of an A100, smallest first, and each load is the part of all slices that is asked for.
var (
	Mixes = [][]int{{50, 10, 20, 12, 5, 3}, {1, 1, 1, 1, 1, 1}, {55, 0, 0, 20, 10, 15}}
	Loads = []float64{0.6, 0.8}
)

// A100Profiles returns the profiles of an A100-80GB.
func A100Profiles() gpu.Profiles {
	profile := func(name string, id, memory, most, size int, starts ...int) gpu.Profile {
		parsed, _ := share.ParseProfile(name)
		return gpu.Profile{Name: parsed, ID: id, MemoryMiB: memory, Max: most, Size: size, Starts: starts}
	}
	return gpu.Profiles{
		profile("1g.10gb", 19, 9728, 7, 1, 0, 1, 2, 3, 4, 5, 6), profile("1g.10gb+me", 20, 9728, 1, 1, 0, 1, 2, 3, 4, 5, 6),
		profile("1g.20gb", 15, 19968, 4, 2, 0, 2, 4, 6), profile("2g.20gb", 14, 19968, 3, 2, 0, 2, 4),
		profile("3g.40gb", 9, 40192, 2, 4, 0, 4), profile("4g.40gb", 5, 40192, 1, 4, 0), profile("7g.80gb", 0, 80640, 1, 8, 0),
	}
}

// Step is a request's arrival or its end. The order of steps is all that the packing depends on.
type Step struct {
	At      float64
	Request int
	Arrives bool
}

// InOrder sorts the steps by their time.
func InOrder(steps []Step) []Step {
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return steps
}

// Poisson returns the steps of so many requests, and the profile that each asks for.
func Poisson(seed uint64, count int, mix []int, load float64) (steps []Step, asked gpu.Profiles) {
	plain := slices.DeleteFunc(A100Profiles(), func(p gpu.Profile) bool { return p.Name.Suffix != "" })
	var urn gpu.Profiles
	for i, weight := range mix {
		urn = append(urn, slices.Repeat(plain[i:i+1], weight)...)
	}
	meanSize := 0.0
	for _, profile := range urn {
		meanSize += float64(profile.Size) / float64(len(urn))
	}
	memorySlices, _ := plain.Slices()
	random := rand.New(rand.NewPCG(seed, 9))
	now := 0.0
	for request := range count {
		now += random.ExpFloat64() * meanSize / (float64(Cards*memorySlices) * load)
		steps = append(steps, Step{now, request, true}, Step{now + random.ExpFloat64(), request, false})
		asked = append(asked, urn[random.IntN(len(urn))])
	}
	return InOrder(steps), asked
}

// Packer takes a request, and returns how to give it back, or nil if it is refused.
type Packer func(request int) (release func())

// Replay takes the steps, and calls after with each.
func Replay(steps []Step, pack Packer, after func(s Step, refused bool)) {
	releases := map[int]func(){}
	for _, s := range steps {
		if s.Arrives {
			releases[s.Request] = pack(s.Request)
		} else if release := releases[s.Request]; release != nil {
			release()
		}
		after(s, s.Arrives && releases[s.Request] == nil)
	}
}

// RefusedSlices returns how many memory slices the packer refuses.
func RefusedSlices(steps []Step, asked gpu.Profiles, pack Packer) (count float64) {
	Replay(steps, pack, func(s Step, refused bool) {
		if refused {
			count += float64(asked[s.Request].Size)
		}
	})
	return count
}

// FirstFit takes the first card with room, at the driver's own position.
func FirstFit(asked gpu.Profiles) Packer {
	taken := make([]packing.Mask, Cards)
	return func(request int) func() {
		for i := range taken {
			free := packing.FreeStarts(asked[request], taken[i])
			for _, start := range append([]int{6, 4, 5}, free...) {
				if span := packing.Span(start, asked[request].Size); slices.Contains(free, start) {
					taken[i] |= span
					return func() { taken[i] &^= span }
				}
			}
		}
		return nil
	}
}
