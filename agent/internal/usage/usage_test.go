package usage

import (
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

func TestOnlyThePeriodIsCountedAndPriced(t *testing.T) {
	start := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	hour := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }
	report := Report{From: hour(10), To: hour(20), By: []string{"team"}, Prices: map[string]float64{"A100": 1, "a100 80gb": 4}}
	for _, span := range [][2]int{{0, 5}, {8, 12}, {13, 14}, {19, 30}, {0, 40}, {25, 26}} {
		report.Add(record.Event{Time: hour(span[1]), Held: &record.Holding{
			Team: "vision", Name: "n", From: hour(span[0]), Shares: []record.HeldShare{{Model: "NVIDIA A100-SXM4-80GB", Fraction: 0.5, Part: 0.5}},
		}})
	}
	want := Row{Key: Key{Team: "vision"}, Leases: 4, GPUHours: 7, Cost: 28, WholeCardCost: 56}
	if rows := report.Rows(); len(rows) != 1 || *rows[0] != want {
		t.Errorf("got %+v", rows[0])
	}
}
