package ledger

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// step is a request's arrival or its end. The order of steps is all that the packing depends on.
type step struct {
	at      float64
	request int
	arrives bool
}

func inOrder(steps []step) []step {
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}

// packer takes a request, and returns how to give it back, or nil if it is refused.
type packer func(request int) (release func())

func (w *world) packer(shareOf func(request int) string) packer {
	return func(request int) func() {
		ask := w.askFor(shareOf(request))
		reply := w.get(ask)
		if w.events, w.history = nil, nil; reply.Refusal != nil {
			return nil
		}
		return func() {
			w.release(reply.Leases[0].ID)
			w.settle()
			clear(w.replies)
		}
	}
}

func replay(steps []step, pack packer, after func(s step, refused bool)) {
	releases := map[int]func(){}
	for _, s := range steps {
		if s.arrives {
			releases[s.request] = pack(s.request)
		} else if release := releases[s.request]; release != nil {
			release()
		}
		after(s, s.arrives && releases[s.request] == nil)
	}
}

func counted(free *int, amount int) func() {
	if *free < amount {
		return nil
	}
	*free -= amount
	return func() { *free += amount }
}

func baselines(profileOf func(int) gpu.Profile) map[string]packer {
	cards, pool, masks := 8, 64, make([]place.Mask, 8)
	balanced := map[string]*int{"1g.10gb": new(16), "2g.20gb": new(8), "3g.40gb": new(8)}
	return map[string]packer{
		"whole": func(int) func() { return counted(&cards, 1) },
		"pool":  func(request int) func() { return counted(&pool, profileOf(request).Size) },
		"balanced": func(request int) func() {
			return counted(cmp.Or(balanced[profileOf(request).Name.String()], new(0)), 1)
		},
		"first-fit": func(request int) func() {
			for i := range masks {
				free := place.FreeStarts(profileOf(request), masks[i])
				for _, start := range append([]int{6, 4, 5}, free...) { // the driver's own order
					if span := place.Span(start, profileOf(request).Size); slices.Contains(free, start) {
						masks[i] |= span
						return func() { masks[i] &^= span }
					}
				}
			}
			return nil
		},
	}
}

// poisson returns requests for profiles from the urn, which offer that part of eight cards' slices.
func poisson(seed uint64, count int, urn gpu.Profiles, load float64) (steps []step, asked gpu.Profiles) {
	meanSize := 0.0
	for _, profile := range urn {
		meanSize += float64(profile.Size) / float64(len(urn))
	}
	random, now := rand.New(rand.NewPCG(seed, 9)), 0.0
	for request := range count {
		now += random.ExpFloat64() * meanSize / (64 * load)
		steps = append(steps, step{now, request, true}, step{now + random.ExpFloat64(), request, false})
		asked = append(asked, urn[random.IntN(len(urn))])
	}
	return inOrder(steps), asked
}

const seeds, requests = 5, 10_000

var (
	mixes = [][]int{{50, 10, 20, 12, 5, 3}, {1, 1, 1, 1, 1, 1}, {55, 0, 0, 20, 10, 15}}
	loads = []float64{0.6, 0.8}
)

// urnOf has each plain profile as often as its weight.
func urnOf(weights []int) gpu.Profiles {
	profiles := slices.DeleteFunc(a100Profiles(), func(p gpu.Profile) bool { return p.Name.Suffix != "" })
	var urn gpu.Profiles
	for i, weight := range weights {
		urn = append(urn, slices.Repeat(profiles[i:i+1], weight)...)
	}
	return urn
}

func refusedSlices(b *testing.B, urn gpu.Profiles, load float64) map[string]float64 {
	refused := map[string]float64{}
	for seed := range uint64(seeds) {
		steps, asked := poisson(seed, requests, urn, load)
		packers := baselines(func(request int) gpu.Profile { return asked[request] })
		// The clock stands still, so with keep_warm every released instance stays.
		for name, settings := range map[string]string{"fracgpu": "", "fracgpu-cold": "mig: {keep_warm: 0s}"} {
			packers[name] = newWorld(b, settings, slices.Repeat([]string{"A100"}, 8)...).packer(func(request int) string { return asked[request].Name.String() })
		}
		for name, pack := range packers {
			replay(steps, pack, func(s step, lost bool) {
				if lost {
					refused[name] += float64(asked[s.request].Size)
				}
			})
		}
	}
	return refused
}

// BenchmarkPacking reports refused memory slices, as a ratio to first-fit's.
func BenchmarkPacking(b *testing.B) {
	ratios := map[string][]float64{}
	for _, weights := range mixes {
		mix := strings.ReplaceAll(strings.Trim(fmt.Sprint(weights), "[]"), " ", ":")
		for _, load := range loads {
			b.Run(fmt.Sprintf("mix=%s/load=%.0f%%", mix, 100*load), func(b *testing.B) {
				refused := refusedSlices(b, urnOf(weights), load)
				for name, count := range refused {
					ratios[name] = append(ratios[name], count/refused["first-fit"])
					b.ReportMetric(count/refused["first-fit"], name)
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
	b.Run("mean", func(b *testing.B) {
		for name, cases := range ratios {
			mean := 0.0
			for _, ratio := range cases {
				mean += ratio / float64(len(cases))
			}
			b.ReportMetric(mean, name)
		}
		b.ReportMetric(0, "ns/op")
	})
}
