package ledger

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/mig/placement"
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
		delete(w.replies, ask.Ticket)
		if w.notices, w.history = nil, nil; reply.Refusal != nil {
			return nil
		}
		return func() {
			w.release(reply.Leases[0].ID)
			w.settle()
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
	cards, pool, masks := 8, 64, make([]placement.Mask, 8)
	balanced := map[string]*int{"1g.10gb": new(16), "2g.20gb": new(8), "3g.40gb": new(8)}
	return map[string]packer{
		"whole": func(int) func() { return counted(&cards, 1) },
		"pool":  func(request int) func() { return counted(&pool, profileOf(request).Size) },
		"balanced": func(request int) func() {
			return counted(cmp.Or(balanced[profileOf(request).Name.String()], new(0)), 1)
		},
		"first-fit": func(request int) func() {
			for i := range masks {
				free := placement.Free(profileOf(request), masks[i])
				for _, start := range append([]int{6, 4, 5}, free...) { // the driver's own order
					if span := placement.Span(start, profileOf(request).Size); slices.Contains(free, start) {
						masks[i] |= span
						return func() { masks[i] &^= span }
					}
				}
			}
			return nil
		},
	}
}

// BenchmarkPacking reports refused memory slices, as a ratio to first-fit's. The clock stands still, so every released instance stays warm.
func BenchmarkPacking(b *testing.B) {
	const seeds, requests = 3, 3000
	profiles := slices.DeleteFunc(a100Profiles(), func(p gpu.Profile) bool { return p.Name.Suffix != "" })
	for mix, weights := range [][]int{{50, 10, 20, 12, 5, 3}, {1, 1, 1, 1, 1, 1}, {55, 0, 0, 20, 10, 15}} {
		var urn gpu.Profiles
		meanSize := 0.0
		for i, weight := range weights {
			urn, meanSize = append(urn, slices.Repeat(profiles[i:i+1], weight)...), meanSize+float64(weight*profiles[i].Size)
		}
		meanSize /= float64(len(urn))
		for _, load := range []float64{0.6, 0.8} {
			b.Run(fmt.Sprintf("mix%d-load%.0f", mix+1, 100*load), func(b *testing.B) {
				refused := map[string]float64{}
				for seed := range uint64(seeds) {
					random, now := rand.New(rand.NewPCG(seed, 9)), 0.0
					var steps []step
					var asked gpu.Profiles
					for request := range requests {
						now += random.ExpFloat64() * meanSize / (64 * load)
						steps, asked = append(steps, step{now, request, true}, step{now + random.ExpFloat64(), request, false}), append(asked, urn[random.IntN(len(urn))])
					}
					packers := baselines(func(request int) gpu.Profile { return asked[request] })
					packers["fracgpu"] = newWorld(b, "", slices.Repeat([]string{"A100"}, 8)...).packer(func(request int) string { return asked[request].Name.String() })
					for name, pack := range packers {
						replay(inOrder(steps), pack, func(s step, lost bool) {
							if lost {
								refused[name] += float64(asked[s.request].Size)
							}
						})
					}
				}
				for name, slices := range refused {
					b.ReportMetric(slices/refused["first-fit"], name)
				}
			})
		}
	}
}

// BenchmarkTrace reports the card-hours in use for the tasks that ask for a part of a card, as a ratio to a whole card each.
func BenchmarkTrace(b *testing.B) {
	// A variable, not a flag: go test has a -trace of its own, which overwrites the file that it names.
	path := os.Getenv("FRACGPU_BENCH_TRACE")
	if path == "" {
		b.Skip("give the trace's path: make bench TRACE=...")
	}
	file, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		b.Fatal(err)
	}
	var steps []step
	var milli []int
	for _, row := range rows[1:] {
		number := func(column string) int {
			value, _ := strconv.Atoi(row[slices.Index(rows[0], column)])
			return value
		}
		if part := number("gpu_milli"); part > 0 && part < 1000 {
			steps = append(steps, step{float64(number("creation_time")), len(milli), true}, step{float64(number("deletion_time")), len(milli), false})
			milli = append(milli, part)
		}
	}
	const cards = 48
	cardSeconds := func(pack packer, inUse func() int) (sum float64) {
		last, using := 0.0, 0
		replay(inOrder(steps), pack, func(s step, refused bool) {
			if refused {
				b.Fatal("the trace needs more cards")
			}
			sum, last, using = sum+float64(using)*(s.at-last), s.at, inUse()
		})
		return sum
	}
	fit := func(size func(int) int, better func(free, best int) bool) float64 {
		free := slices.Repeat([]int{1000}, cards)
		return cardSeconds(func(request int) func() {
			best := -1
			for i := range free {
				if free[i] >= size(request) && (best < 0 || better(free[i], free[best])) {
					best = i
				}
			}
			return counted(&free[max(best, 0)], size(request))
		}, func() int { return len(slices.DeleteFunc(slices.Clone(free), func(f int) bool { return f == 1000 })) })
	}
	asked, first := func(request int) int { return milli[request] }, func(int, int) bool { return false }
	whole := fit(func(int) int { return 1000 }, first)
	b.ReportMetric(fit(asked, first)/whole, "first-fit")
	b.ReportMetric(fit(asked, func(free, best int) bool { return free < best })/whole, "best-fit")
	w := newWorld(b, "policy: {max_fraction: 1}", slices.Repeat([]string{"L4"}, cards)...)
	b.ReportMetric(cardSeconds(w.packer(func(request int) string { return fmt.Sprint(milli[request], "/1000") }), func() int {
		return len(slices.DeleteFunc(slices.Clone(w.ledger.cards), func(c *card) bool { return len(c.holds) == 0 }))
	})/whole, "fracgpu")
}

// BenchmarkScale reports how much longer the ledger takes on a host ten times the size. Linear growth would be 10.
func BenchmarkScale(b *testing.B) {
	measure := func(cards int) map[string]time.Duration {
		w := newWorld(b, "", slices.Repeat([]string{"A100"}, cards)...)
		for i := range 7*cards + 100*cards/8 {
			ask := w.askFor("1g.10gb")
			ask.Wait, ask.Caller = true, user(1+i%4)
			w.get(ask)
		}
		times := map[string]time.Duration{}
		for _, operation := range []struct {
			name string
			run  func()
		}{
			{"status", func() { w.ledger.Status() }},
			{"list", func() { w.ledger.Leases(); w.ledger.Queue() }},
			{"handover", func() { w.release(w.ledger.leases[0].ID); w.settle() }},
			{"restart", func() { w.restart(); w.settle() }},
		} {
			began := time.Now()
			for range 5 {
				operation.run()
			}
			times[operation.name] = time.Since(began)
		}
		return times
	}
	small := measure(8)
	for name, large := range measure(80) {
		b.ReportMetric(float64(large)/float64(small[name]), name)
	}
}
