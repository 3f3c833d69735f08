package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Holding is what a lease held and for how long. It is part of the history on disk.
type Holding struct {
	Team   string      `json:"team,omitempty"`
	Name   string      `json:"name,omitempty"`
	From   time.Time   `json:"from"`
	Shares []HeldShare `json:"shares"`
	Advice string      `json:"advice,omitempty"`
}

// HeldShare is one share of a Holding.
type HeldShare struct {
	Model    string  `json:"model"`
	Fraction float64 `json:"fraction"` // of a physical card
	Part     float64 `json:"part"`     // of the device, which is what has a price
}

// Notices of these kinds go into the history.
var recorded = []string{"granted", "refused", "renewed", "ended", "over_limit", "trespass", "unleased", "drained", "resumed", "driver_install", "config_loaded"}

// Holdings returns what the live leases have held so far, as if they ended now.
func (l *Ledger) Holdings() []Notice {
	var all []Notice
	for _, le := range l.leases {
		if le.granted {
			all = append(all, Notice{Time: l.now, Lease: le.ID, Owner: le.Owner, Held: l.holding(le)})
		}
	}
	return all
}

func (l *Ledger) holding(le *lease) *Holding {
	held := &Holding{Team: le.Team, Name: le.Name, From: le.Created, Advice: le.advice()}
	for _, h := range le.holds {
		one := HeldShare{Fraction: h.Fraction, Part: h.Fraction}
		if c := h.card; c != nil && c.present {
			if one.Model = c.facts.Model; c.facts.VGPU {
				one.Part = float64(h.MemoryMiB) / float64(c.facts.UsableMiB)
			}
		}
		held.Shares = append(held.Shares, one)
	}
	return held
}

// measure adds the time since the last look to the lease's statistics. They are stored only now and then, to spare the disk.
func (l *Ledger) measure(le *lease) {
	elapsed := min(l.now.Sub(cmp.Or(le.statsAt, l.now)), time.Minute)
	le.statsAt = l.now
	busy, tight := false, false
	for _, h := range le.holds {
		used := memoryOf(h.processes)
		part, _ := l.activity(h)
		le.stats.PeakMiB = max(le.stats.PeakMiB, used)
		busy, tight = busy || part > 0.5, tight || used*10 >= h.MemoryMiB*9
	}
	if busy {
		le.stats.Busy += elapsed
	}
	if tight {
		le.stats.Tight += elapsed
	}
	if le.stats != le.Stats && l.now.Sub(le.statsSavedAt) >= 5*time.Minute {
		le.Stats, le.statsSavedAt, le.dirty = le.stats, l.now, true
	}
}

// advice says whether the lease's share was the wrong size.
func (le *lease) advice() string {
	const long, headroom = 10 * time.Minute, 1.2
	h := le.holds[0]
	if h.card == nil || !h.card.present || le.stats.PeakMiB == 0 {
		return ""
	}
	shape := share.FormatSize(h.MemoryMiB)
	switch h.Isolation {
	case MIG:
		shape = h.Profile
	case Whole:
		shape = "a whole card"
	}
	lasting := max(long, le.statsAt.Sub(le.Created)/2)
	busy, tight := le.stats.Busy >= lasting, le.stats.Tight >= lasting
	switch needed := int(float64(le.stats.PeakMiB) * headroom); {
	case (busy || tight) && (h.Isolation == Whole || h.Fraction >= 1):
		return ""
	case busy:
		return fmt.Sprintf("held %s, over half busy for %s: a bigger share or a whole card would be faster", shape, share.FormatDuration(le.stats.Busy))
	case tight:
		return fmt.Sprintf("held %s, near its memory for %s: ask for a bigger share or a whole card", shape, share.FormatDuration(le.stats.Tight))
	default:
		if name, size := h.card.smallestHolding(needed, h.soft()); size*4 <= h.MemoryMiB*3 {
			return fmt.Sprintf("held %s, peaked at %s: %s would do", shape, share.FormatSize(le.stats.PeakMiB), name)
		}
	}
	return ""
}

func (c *card) smallestHolding(memoryMiB int, soft bool) (name string, sizeMiB int) {
	enough := slices.DeleteFunc(slices.Clone(c.state.Profiles), func(p gpu.Profile) bool { return p.MemoryMiB < memoryMiB || p.Name.Suffix != "" })
	if soft || len(enough) == 0 {
		sizeMiB = (memoryMiB + 1023) / 1024 * 1024
		return share.FormatSize(sizeMiB), sizeMiB
	}
	best := slices.MinFunc(enough, func(a, b gpu.Profile) int {
		return cmp.Or(cmp.Compare(a.MemoryMiB, b.MemoryMiB), cmp.Compare(a.SMs, b.SMs))
	})
	return best.Name.String(), best.MemoryMiB
}

// Note records an admin's action that the ledger has no other part in.
type Note struct {
	Caller        Caller
	Kind, Message string
}

func (e Note) apply(l *Ledger) { l.notify(e.Kind, nil, e.Message).Owner = e.Caller.User }
