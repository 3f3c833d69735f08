package place

import (
	"math"

	"github.com/fracgpu/fracgpu/agent/internal/record"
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

// Allows reports whether the request might fit. A MIG profile always might, as it can join an instance that is in use,
// and so might a time-slice with a count of its own.
func (c Ceiling) Allows(spec record.Spec) bool {
	switch wanted := spec.Share; {
	case wanted.Cards > 0:
		return c.wholeCard
	case spec.MaxTimeslices > 0:
		return true
	default:
		return wanted.MemoryMiB <= c.memoryMiB && wanted.Fraction <= c.fraction
	}
}
