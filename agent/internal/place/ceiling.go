package place

import (
	"math"

	"github.com/fracgpu/fracgpu/internal/share"
)

// Ceiling is a size that no share can exceed on some cards. A smaller share need not fit.
// It lets a long queue be checked against full cards without a search for each request.
type Ceiling struct {
	memoryMiB int
	fraction  float64
	wholeCard bool
}

var noCeiling = Ceiling{memoryMiB: math.MaxInt, fraction: math.Inf(1), wholeCard: true}

// Ceiling returns the ceiling of the cards.
func (cards Cards) Ceiling() Ceiling {
	var highest Ceiling
	for _, c := range cards {
		if c.closedTo(Request{}) != nil {
			continue
		}
		if len(c.Allocations) == 0 {
			return noCeiling
		}
		highest = highest.max(kinds[c.Allocations[0].Isolation].ceiling(c))
	}
	return highest
}

func (c Ceiling) max(other Ceiling) Ceiling {
	return Ceiling{
		memoryMiB: max(c.memoryMiB, other.memoryMiB),
		fraction:  max(c.fraction, other.fraction),
		wholeCard: c.wholeCard || other.wholeCard,
	}
}

// Allows reports whether the share might fit. A MIG profile always might, as it can join an instance that is in use.
func (c Ceiling) Allows(s share.Share) bool {
	if s.Cards > 0 {
		return c.wholeCard
	}
	return s.MemoryMiB <= c.memoryMiB && s.Fraction <= c.fraction
}
