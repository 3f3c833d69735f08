package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing/packingtest"
)

// moveCounts is what replays with movable leases come to. Work is slices times the time held.
type moveCounts struct{ refused, firstFitRefused, requests, moves, work, movedWork float64 }

// replayWithMoves lets that part of the leases move, with no cool-down.
func replayWithMoves(b *testing.B, steps []packingtest.Step, asked gpu.Profiles, movable float64, counts *moveCounts) {
	w := newWorld(b, "policy: {move_cooldown: 0s}", slices.Repeat([]string{"A100"}, 8)...)
	random := rand.New(rand.NewPCG(1, 2))
	type held struct {
		size  float64
		since float64 // its start, or its last move
	}
	leases := map[string]*held{}
	ids := map[int]string{}
	for _, s := range steps {
		size := float64(asked[s.Request].Size)
		if !s.Arrives {
			if id, granted := ids[s.Request]; granted {
				counts.work += size * (s.At - leases[id].since)
				w.release(id)
				w.settle()
			}
			continue
		}
		ask := w.askFor(asked[s.Request].Name.String())
		ask.Movable = random.Float64() < movable
		w.events, w.history = nil, nil
		clear(w.replies)
		counts.requests++
		if reply := w.get(ask); reply.Refusal != nil {
			counts.refused += size
		} else {
			ids[s.Request] = reply.Leases[0].ID
			leases[reply.Leases[0].ID] = &held{size: size, since: s.At}
		}
		for _, event := range w.events {
			if moved := leases[event.Lease]; event.Kind == record.EventMoved {
				counts.moves++
				counts.movedWork += moved.size * (s.At - moved.since)
				counts.work += moved.size * (s.At - moved.since)
				moved.since = s.At
			}
		}
	}
	counts.firstFitRefused += packingtest.RefusedSlices(steps, asked, packingtest.FirstFit(asked))
}

// BenchmarkMoves has the requests of BenchmarkPacking. Each figure is the mean of its cases.
// The work restarted is what the moved leases had done so far, which a job that saves nothing would do again.
func BenchmarkMoves(b *testing.B) {
	for _, movable := range []float64{1, 0.5} {
		b.Run(fmt.Sprintf("movable=%.0f%%", 100*movable), func(b *testing.B) {
			var refused, moves, restarted float64
			cases := float64(len(packingtest.Mixes) * len(packingtest.Loads))
			for _, weights := range packingtest.Mixes {
				for _, load := range packingtest.Loads {
					var counts moveCounts
					for seed := range uint64(seeds) {
						steps, asked := packingtest.Poisson(seed, requests, weights, load)
						replayWithMoves(b, steps, asked, movable, &counts)
					}
					refused += counts.refused / counts.firstFitRefused / cases
					moves += counts.moves / counts.requests / cases
					restarted += counts.movedWork / counts.work / cases
				}
			}
			b.ReportMetric(refused, "x-first-fit")
			b.ReportMetric(moves, "moves/request")
			b.ReportMetric(100*restarted, "%-work-restarted")
			b.ReportMetric(0, "ns/op")
		})
	}
}
