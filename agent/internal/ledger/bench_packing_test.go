package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing/packingtest"
)

func (w *world) packer(shareOf func(request int) string) packingtest.Packer {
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

func counted(free *int, amount int) func() {
	if *free < amount {
		return nil
	}
	*free -= amount
	return func() { *free += amount }
}

func baselines(asked gpu.Profiles) map[string]packingtest.Packer {
	cards, pool := 8, 64
	balanced := map[string]*int{"1g.10gb": new(16), "2g.20gb": new(8), "3g.40gb": new(8)}
	return map[string]packingtest.Packer{
		"whole": func(int) func() { return counted(&cards, 1) },
		"pool":  func(request int) func() { return counted(&pool, asked[request].Size) },
		"balanced": func(request int) func() {
			return counted(cmp.Or(balanced[asked[request].Name.String()], new(0)), 1)
		},
		"first-fit": packingtest.FirstFit(asked),
	}
}

const seeds, requests = 5, 10_000

func refusedSlices(b *testing.B, weights []int, load float64) map[string]float64 {
	refused := map[string]float64{}
	for seed := range uint64(seeds) {
		steps, asked := packingtest.Poisson(seed, requests, weights, load)
		packers := baselines(asked)
		// The clock stands still, so with keep_warm every released instance stays.
		for name, settings := range map[string]string{"fracgpu": "", "fracgpu-cold": "mig: {keep_warm: 0s}"} {
			packers[name] = newWorld(b, settings, slices.Repeat([]string{"A100"}, 8)...).packer(func(request int) string { return asked[request].Name.String() })
		}
		for name, pack := range packers {
			refused[name] += packingtest.RefusedSlices(steps, asked, pack)
		}
	}
	return refused
}

// BenchmarkPacking reports refused memory slices, as a ratio to first-fit's.
func BenchmarkPacking(b *testing.B) {
	ratios := map[string][]float64{}
	for _, weights := range packingtest.Mixes {
		mix := strings.ReplaceAll(strings.Trim(fmt.Sprint(weights), "[]"), " ", ":")
		for _, load := range packingtest.Loads {
			b.Run(fmt.Sprintf("mix=%s/load=%.0f%%", mix, 100*load), func(b *testing.B) {
				refused := refusedSlices(b, weights, load)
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
