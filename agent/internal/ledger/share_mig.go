package ledger

import (
	"cmp"
	"math"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// migSharing gives each share a compute instance.
type migSharing struct{}

func (migSharing) offers(r *room, w want) ([]offer, *obstacle) {
	if why := r.forbids(MIG); why != nil {
		return nil, why
	}
	return r.instanceOffers(w, func(profile gpu.Profile) bool { return r.satisfies(profile, w) })
}

func (migSharing) crowded(r *room, grant Grant) bool {
	return r.strangerIn(findInstance(r.instances, grant.Instance))
}

// satisfies reports whether an instance of the profile is enough for the request.
func (r *room) satisfies(profile gpu.Profile, w want) bool {
	if w.Share.IsProfile() && profile.Name != w.Share.Profile.Instance() {
		return false
	}
	memorySlices, computeSlices := r.state.Profiles.Slices()
	compute := profile.Name.Slices
	if w.Share.IsProfile() {
		compute = w.Share.Profile.Compute
	}
	switch {
	case percentOf(compute, computeSlices) < w.ComputePercent:
		return false
	case w.Share.IsProfile():
		return true
	case profile.Size == memorySlices:
		return false // a part is never rounded up to a card
	}
	return profile.MemoryMiB >= w.Share.MemoryMiB && float64(profile.Size) >= w.Share.Fraction*float64(memorySlices)-1e-9
}

func percentOf(part, whole int) int { return int(math.Round(100 * float64(part) / float64(whole))) }

// instanceOffers lists the ways to give the request an instance of its own, of a profile that is enough.
func (r *room) instanceOffers(w want, enough func(gpu.Profile) bool) ([]offer, *obstacle) {
	if r.hidesProfiles() {
		return nil, cmp.Or(r.cannotBecome(true, w), blocked("lists its MIG profiles only while MIG is on"))
	}
	var fitting gpu.Profiles
	for _, profile := range r.state.Profiles {
		if enough(profile) {
			fitting = append(fitting, profile)
		}
	}
	if len(fitting) == 0 {
		return nil, r.describeProfiles(w)
	}
	if why := r.cannotBecome(true, w); why != nil {
		return nil, why
	}
	r.sortByPreference(fitting, w)

	taken := append(make([]placement.Mask, 0, 1+len(r.instances)), r.reserved)
	for i := range r.instances {
		if r.pinned(&r.instances[i], w) {
			taken = append(taken, r.instances[i].span())
		}
	}
	onDemand := !r.config.HandsOff && r.fixed == nil
	buildTrouble := r.troubleFor(stepKey{kind: kindBuild}, w)
	var offers []offer
	for preference, profile := range fitting {
		// Only the smallest size is made, and a variant such as +me only when it is asked for by name.
		makeable := onDemand && profile.Size == fitting[0].Size && (w.Share.IsProfile() || profile.Name.Suffix == "")
		first := len(offers)
		if makeable {
			offers = append(offers, r.newOffers(profile, w, taken)...)
		}
		offers = append(offers, r.existingOffers(profile, w, taken, makeable)...)
		for i := first; i < len(offers); i++ {
			offers[i].rank.mismatch = preference - slices.IndexFunc(fitting, func(p gpu.Profile) bool { return p.Size == profile.Size })
		}
	}
	if buildTrouble != nil {
		offers = slices.DeleteFunc(offers, func(o offer) bool { return o.rank.effort != effortNone })
	}
	if len(offers) > 0 {
		return offers, nil
	}
	return nil, cmp.Or(buildTrouble, r.describeFullness(w, placement.Union(taken), onDemand))
}

// sortByPreference puts the smallest profiles first, and among those of one size
// the one whose compute is nearest to the request's fraction, the smaller on a tie.
func (r *room) sortByPreference(profiles gpu.Profiles, w want) {
	_, computeSlices := r.state.Profiles.Slices()
	fraction := cmp.Or(w.Share.Fraction, float64(w.Share.MemoryMiB)/float64(r.facts.MemoryMiB))
	gap := func(p gpu.Profile) float64 {
		return math.Round(1e6 * math.Abs(float64(p.Name.Slices)/float64(computeSlices)-fraction))
	}
	slices.SortStableFunc(profiles, func(a, b gpu.Profile) int {
		return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(len(a.Name.Suffix), len(b.Name.Suffix)),
			cmp.Compare(gap(a), gap(b)), cmp.Compare(a.Name.Slices, b.Name.Slices))
	})
}

func (r *room) instanceOffer(profile gpu.Profile, w want) offer {
	memorySlices, computeSlices := r.state.Profiles.Slices()
	name := profile.Name
	if w.Share.IsProfile() {
		name = w.Share.Profile
	}
	o := offer{grant: Grant{
		Isolation: MIG, Profile: name.String(), MemoryMiB: profile.MemoryMiB, EnforcedBy: ByHardware,
		Fraction:       round4(float64(profile.Size*name.Compute) / float64(memorySlices*name.Slices)),
		ComputePercent: percentOf(name.Compute, computeSlices),
	}}
	o.rank.size = float64(profile.Size) / float64(memorySlices)
	if w.Share.MemoryMiB > 0 {
		o.rank.size = float64(profile.Name.GB)
	}
	return o
}

func round4(fraction float64) float64 { return math.Round(fraction*1e4) / 1e4 }

func computeSlicesFor(profile gpu.Profile, w want) int {
	return cmp.Or(w.Share.Profile.Compute, profile.Name.Slices)
}

// existingOffers lists the free compute instances in the card's GPU instances of that profile.
func (r *room) existingOffers(profile gpu.Profile, w want, taken []placement.Mask, makeable bool) []offer {
	var offers []offer
	for i := range r.instances {
		in := &r.instances[i]
		if in.ProfileID != profile.ID || in.span()&r.reserved != 0 || (w.private && (in.Foreign || r.config.HandsOff)) {
			continue
		}
		// Compute instances share their memory, so only one user's leases share a GPU instance.
		shared := slices.ContainsFunc(r.claims, func(c claim) bool {
			return c.Instance == in.Serial && (c.uid != w.uid || c.Isolation != MIG || c.private || w.private)
		})
		standing := r.pinned(in, w) || r.fixed != nil
		// A plan that was given up is not warm: what stopped it may still be in its way.
		warm := makeable && in.Stage != Planned
		if in.Doomed || in.Fault.What != "" || shared || r.strangerIn(in) || (!standing && !warm) {
			continue
		}
		unit := r.freeUnit(in, computeSlicesFor(profile, w), profile)
		if unit < 0 {
			continue
		}
		o := r.instanceOffer(profile, w)
		o.grant.Instance, o.grant.Unit, o.rank.effort = in.Serial, unit, effortBuild
		if unit < len(in.Units) && in.Units[unit].UUID != "" {
			o.grant.Device, o.rank.effort = in.Units[unit].UUID, effortNone
		}
		// A warm instance competes as the empty place that it is, so that being warm never makes the packing worse.
		if !standing {
			o.rank.cost = placement.Cost(r.state.Profiles, taken, in.span())
		}
		offers = append(offers, o)
	}
	return offers
}

// freeUnit returns the index of a compute instance of that many slices that is free or can be added, or -1.
func (r *room) freeUnit(in *Instance, count int, profile gpu.Profile) int {
	mayBuild := !in.Foreign && !r.config.HandsOff
	for unit, u := range in.Units {
		claimed := slices.ContainsFunc(r.claims, func(c claim) bool { return c.Instance == in.Serial && c.Unit == unit })
		if u.Slices == count && !claimed && (u.UUID != "" || mayBuild) {
			return unit
		}
	}
	// An instance is split into equal parts only: mixed sizes have placement rules of their own.
	even := len(in.Units) > 0 && !slices.ContainsFunc(in.Units, func(u Unit) bool { return u.Slices != count })
	if mayBuild && r.fixed == nil && even && (len(in.Units)+1)*count <= profile.Name.Slices {
		return len(in.Units)
	}
	return -1
}

// newOffers lists the places at which an instance of the profile can be made.
func (r *room) newOffers(profile gpu.Profile, w want, taken []placement.Mask) []offer {
	starts := placement.Free(profile, placement.Union(taken))
	if len(starts) == 0 {
		return nil
	}
	offers, anywhere := make([]offer, 0, len(starts)), r.instanceOffer(profile, w)
	for _, start := range starts {
		o := anywhere
		in := plan(0, profile, start, computeSlicesFor(profile, w))
		o.create, o.rank.cost, o.rank.effort = &in, placement.Cost(r.state.Profiles, taken, in.span()), effortBuild
		pinnedAlike, warmAlike := 0, []int(nil)
		for i := range r.instances {
			switch other := &r.instances[i]; {
			case other.span()&in.span() != 0:
				o.evict = append(o.evict, other.Serial)
			case other.ProfileID != profile.ID:
			case r.pinned(other, w):
				pinnedAlike++
			default:
				warmAlike = append(warmAlike, other.Serial)
			}
		}
		// A profile such as +me has more places than instances.
		if pinnedAlike >= profile.Max {
			return nil
		}
		if pinnedAlike+len(warmAlike) >= profile.Max {
			o.evict = append(o.evict, warmAlike...)
		}
		if len(o.evict) > 0 {
			o.rank.effort = effortEvict
		}
		offers = append(offers, o)
	}
	return offers
}
