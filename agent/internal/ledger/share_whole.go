package ledger

import (
	"cmp"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// wholeSharing gives a card, or a vGPU, to one lease.
type wholeSharing struct{}

func (wholeSharing) offers(r *room, w want) ([]offer, *obstacle) {
	if w.Share.Cards == 0 {
		if !r.facts.VGPU {
			return nil, nil // a part is never rounded up to a card
		}
		if why := vgpuTooSmall(r, w); why != nil {
			return nil, why
		}
		if w.Isolation != Hard && (w.Share.Fraction == 0 || w.Share.Fraction < r.facts.Fraction-fractionTolerance) {
			return nil, nil // a slice of the vGPU is enough
		}
	}
	if why := cmp.Or(r.forbids(Whole), r.cannotBecome(false, w)); why != nil {
		return nil, why
	}
	if len(r.claims) > 0 {
		return nil, r.describeClaims()
	}
	if i := r.firstWorkingStranger(); i >= 0 {
		return nil, describeStranger(r.strangers[i])
	}
	memoryMiB := r.facts.UsableMiB - memoryOf(r.strangers)
	if r.facts.UnifiedMemory {
		memoryMiB = r.facts.MemoryMiB // nothing holds a whole lease to less
	}
	o := r.offerOfCard(Grant{Isolation: Whole, MemoryMiB: memoryMiB, Fraction: round4(r.facts.Fraction), EnforcedBy: ByHardware})
	if w.Share.Cards == 0 {
		o.rank.size = float64(r.facts.UsableMiB)
	} else {
		o.rank.size = -r.facts.Fraction // "whole" means a real card where the host has both kinds
	}
	return []offer{o}, nil
}

// fractionTolerance lets 0.167 and 0.17 stand for a vGPU of 1/6.
const fractionTolerance = 0.005

// vgpuTooSmall says why a vGPU, which is itself a part of a card, does not hold the part that was asked for.
func vgpuTooSmall(r *room, w want) *obstacle {
	switch {
	case w.Share.MemoryMiB > r.facts.UsableMiB:
		return blocked("has only %s usable", share.FormatSize(r.facts.UsableMiB))
	case w.Share.Fraction > 0 && r.facts.Fraction == 0:
		return blocked("is a vGPU of an unknown card, so a fraction means nothing on it: ask for a size")
	case w.Share.Fraction > r.facts.Fraction+fractionTolerance:
		return blocked("is a vGPU of only %.4g of a card", r.facts.Fraction)
	}
	return nil
}

func (wholeSharing) crowded(r *room, _ Grant) bool { return r.firstWorkingStranger() >= 0 }

// firstWorkingStranger passes over the desktop, since a display server is on every card of a workstation. It returns an index, or -1.
func (r *room) firstWorkingStranger() int {
	return slices.IndexFunc(r.strangers, func(p gpu.Process) bool { return !p.IsDesktop() })
}

// offerOfCard completes a grant on the card itself, to which all warm instances give way.
func (r *room) offerOfCard(grant Grant) offer {
	grant.Device = r.UUID
	o := offer{grant: grant}
	for _, in := range r.instances {
		o.evict = append(o.evict, in.Serial)
	}
	return o
}
