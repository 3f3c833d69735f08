// Package usage adds up what leases have held.
package usage

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

const maxAdvice = 20

// Key is what one row is about. The fields that are not grouped by stay empty.
type Key struct{ User, Team, Name string }

// Row is the usage of one key.
type Row struct {
	Key
	Leases              int
	GPUHours            float64
	UnleasedGPUHours    float64 // a part of GPUHours
	Cost, WholeCardCost float64
}

// Advice is a word on one lease's size.
type Advice struct {
	Key
	Lease, Message string
}

// Report sums the part of each holding that lies in a period.
type Report struct {
	From, To time.Time
	By       []string // of "user", "team" and "name"
	Prices   map[string]float64
	Advice   []Advice // the latest, newest first

	rows map[Key]*Row
}

// Add takes an event that says what was held, and passes over any other. The newest come first.
func (r *Report) Add(event record.Event) {
	held := event.Held
	if held == nil || held.From.After(r.To) || event.Time.Before(r.From) {
		return
	}
	hours := max(0, min(event.Time.Sub(r.From), r.To.Sub(r.From))-max(held.From.Sub(r.From), 0)).Hours()
	pick := func(field, value string) string {
		if slices.Contains(r.By, field) {
			return value
		}
		return ""
	}
	key := Key{pick("user", event.Owner.Name), pick("team", held.Team), pick("name", held.Name)}
	if r.rows == nil {
		r.rows = map[Key]*Row{}
	}
	if r.rows[key] == nil {
		r.rows[key] = &Row{Key: key}
	}
	row := r.rows[key]
	leased := event.Kind != record.EventUnleasedUsage
	if leased {
		row.Leases++
	}
	for _, one := range held.Shares {
		price := r.priceOf(one.Model)
		row.GPUHours += hours * one.Fraction
		row.Cost += hours * one.Part * price
		if leased {
			row.WholeCardCost += hours * price
		} else {
			row.WholeCardCost += hours * one.Part * price // it has saved nobody anything
			row.UnleasedGPUHours += hours * one.Fraction
		}
	}
	if held.Advice != "" && len(r.Advice) < maxAdvice {
		r.Advice = append(r.Advice, Advice{Key{event.Owner.Name, held.Team, held.Name}, event.Lease, held.Advice})
	}
}

// priceOf takes the longest name that matches the model, so that "A100 80GB" beats "A100".
func (r *Report) priceOf(model string) float64 {
	best := ""
	for name := range r.Prices {
		if (gpu.Card{Model: model}).IsModel(name) && cmp.Or(cmp.Compare(len(name), len(best)), cmp.Compare(name, best)) > 0 {
			best = name
		}
	}
	return r.Prices[best]
}

// Rows returns the rows, largest first.
func (r *Report) Rows() []*Row {
	// The last digits depend on the order of adding, and must not move a row from one page to another.
	rounded := func(row *Row) float64 { return math.Round(row.GPUHours * 1e7) }
	return slices.SortedFunc(maps.Values(r.rows), func(a, b *Row) int {
		return cmp.Or(cmp.Compare(rounded(b), rounded(a)), cmp.Compare(a.User, b.User), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Name, b.Name))
	})
}
