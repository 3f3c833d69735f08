package ledger

import (
	"cmp"
	"math"
	"slices"

	"github.com/fracgpu/fracgpu/internal/share"
)

// pool is the memory of one device, as the soft shares on it divide it.
type pool struct {
	isolation   Isolation
	device      string
	instance    int
	capacityMiB int     // what can be shared out
	overheadMiB int     // what each share takes beyond its own memory
	fraction    float64 // of a physical card; 0 when unknown
}

func (p pool) holds(c claim) bool { return c.Instance == p.instance }

// footprint returns what the request would take from the pool. A fraction includes its overhead, so that four quarters fit.
func (p pool) footprint(w want) int {
	if w.Share.MemoryMiB > 0 {
		return w.Share.MemoryMiB + p.overheadMiB
	}
	return int(float64(p.capacityMiB)*w.Share.Fraction/p.fraction + 1e-6)
}

// coarse rounds to a thousandth of the pool. Footprints are whole MiB, and what they were rounded by must not make one card fuller than another.
func (p pool) coarse(memoryMiB int) int {
	return int(math.Round(1000*float64(memoryMiB)/float64(p.capacityMiB))) * p.capacityMiB / 1000
}

// free returns what neither leases nor strangers have of the pool.
func (r *room) free(p pool) int {
	free := p.capacityMiB
	for _, c := range r.claims {
		if p.holds(c) {
			free -= c.MemoryMiB + c.OverheadMiB
		}
	}
	for _, process := range r.strangers {
		if process.Device == p.device {
			free -= process.MemoryMiB
		}
	}
	return free
}

func (r *room) tenantsOf(p pool) int {
	return len(slices.DeleteFunc(slices.Clone(r.claims), func(c claim) bool { return !p.holds(c) }))
}

// softGrant sizes a share of the pool, or says why the pool does not have it.
func (r *room) softGrant(p pool, w want, free int) (Grant, *obstacle) {
	if r.facts.VGPU {
		if why := vgpuTooSmall(r, w); why != nil {
			return Grant{}, why
		}
	}
	footprint := p.footprint(w)
	if r.facts.VGPU && w.Share.Fraction > 0 {
		footprint = min(footprint, p.capacityMiB) // 0.17 is a little more than a vGPU of 1/6
	}
	switch {
	case footprint <= p.overheadMiB:
		return Grant{}, blocked("needs %s for a context alone, which leaves nothing of so small a share", share.FormatSize(p.overheadMiB))
	case w.Share.MemoryMiB > r.maxSoftMiB() && footprint <= p.capacityMiB:
		return Grant{}, blocked("shares out at most %s at once, by max_fraction: more is a whole card in disguise, so ask for whole",
			share.FormatSize(r.maxSoftMiB()))
	case footprint > free && free == p.capacityMiB:
		return Grant{}, blocked("has only %s usable", share.FormatSize(free-p.overheadMiB))
	case footprint > free:
		return Grant{}, blocked("has %s free", share.FormatSize(max(free-p.overheadMiB, 0)))
	}
	part := float64(footprint) / float64(p.capacityMiB)
	grant := Grant{
		Isolation: p.isolation, MemoryMiB: footprint - p.overheadMiB, OverheadMiB: p.overheadMiB,
		Fraction: round4(cmp.Or(w.Share.Fraction, part*p.fraction)), EnforcedBy: ByWatchdog,
	}
	if p.isolation == MPS {
		grant.EnforcedBy, grant.ComputePercent = ByMPS, cmp.Or(w.ComputePercent, int(math.Ceil(100*part-0.01)), 1)
	}
	return grant, nil
}

// cardOffer offers a share of the card itself. The fullest card that holds it wins, and a card that could do MIG is opened last.
func (r *room) cardOffer(p pool, w want, free int) ([]offer, *obstacle) {
	if why := cmp.Or(r.forbids(p.isolation), r.cannotBecome(false, w)); why != nil {
		return nil, why
	}
	if len(r.claims) > 0 && r.claims[0].Isolation != p.isolation {
		return nil, r.describeClaims()
	}
	grant, why := r.softGrant(p, w, free)
	if why != nil {
		return nil, why
	}
	o := r.offerOfCard(grant)
	if o.rank.cost = p.coarse(r.free(p) - grant.MemoryMiB - grant.OverheadMiB); r.free(p) < grant.MemoryMiB {
		o.rank.cost = math.MaxInt32 - o.rank.cost // oversubscribed: last, and there the emptiest
	} else if len(r.claims) == 0 && r.facts.MIGCapable {
		o.rank.cost += 1 << 24
	}
	return []offer{o}, nil
}

// timesliceSharing lets processes take turns on a card, with their memory watched.
type timesliceSharing struct{}

func (r *room) timeslicePool() pool {
	return pool{isolation: Timeslice, device: r.UUID, capacityMiB: r.facts.UsableMiB, fraction: r.facts.Fraction}
}

func (timesliceSharing) offers(r *room, w want) ([]offer, *obstacle) {
	p, settings := r.timeslicePool(), r.config.Timeslice
	free := r.free(p)
	if settings.Oversubscribe {
		free = p.capacityMiB
	}
	offers, why := r.cardOffer(p, w, free)
	switch {
	case why != nil:
		return nil, why
	case w.ComputePercent > 0:
		return nil, blocked("cannot limit the compute of a time-slice")
	case r.tenantsOf(p) >= settings.Replicas:
		return nil, blocked("has all of its %d time-slices leased", settings.Replicas)
	}
	return offers, nil
}

func (timesliceSharing) crowded(r *room, _ Grant) bool {
	return len(r.strangers) > 0 && !r.config.Timeslice.Oversubscribe && r.free(r.timeslicePool()) < 0
}

// largestSoftShare returns the most memory that one soft share of the card could have now.
func (r *room) largestSoftShare(w want) int {
	onCard := r.mpsPool(r.UUID, r.facts.UsableMiB, 1)
	for _, p := range []pool{onCard, r.timeslicePool()} {
		w.Share = share.Share{MemoryMiB: min(r.free(p)-p.overheadMiB, r.maxSoftMiB())}
		if offers, _ := r.offersOf(p.isolation, w); w.Share.MemoryMiB > 0 && len(offers) > 0 {
			return w.Share.MemoryMiB
		}
	}
	return 0
}

// maxSoftMiB is max_fraction of the card's nominal memory. A vGPU is a part of a card already.
func (c *card) maxSoftMiB() int {
	if c.facts.VGPU {
		return c.facts.MemoryMiB
	}
	nominal := (c.facts.MemoryMiB + 2047) / 2048 * 2048 // a 24 GB card reports 22.5 GiB
	return int(c.config.Policy.MaxFraction * float64(nominal))
}
