package ledger

import (
	"cmp"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// mpsSharing makes shares the clients of an MPS server, on a card or in an instance.
type mpsSharing struct{}

func (r *room) mpsPool(device string, memoryMiB int, fraction float64) pool {
	settings := r.config.MPS
	return pool{
		isolation: MPS, device: device, fraction: fraction,
		capacityMiB: memoryMiB - int(settings.ServerOverhead), overheadMiB: int(settings.ContextOverhead),
	}
}

func (r *room) instancePool(profile gpu.Profile, serial int, device string) pool {
	memorySlices, _ := r.state.Profiles.Slices()
	p := r.mpsPool(device, profile.MemoryMiB, float64(profile.Size)/float64(memorySlices))
	p.instance = serial
	return p
}

func (c *card) lacksMPS() *obstacle {
	switch {
	case c.facts.VGPU:
		return blocked("is a vGPU, on which MPS is not known to work")
	case !c.facts.VoltaOrNewer:
		return blocked("is older than Volta, whose MPS has no limits")
	case !c.state.MPSInstalled:
		return blocked("has no MPS: nvidia-cuda-mps-control is not installed")
	}
	return nil
}

func (mpsSharing) offers(r *room, w want) ([]offer, *obstacle) {
	if why := r.lacksMPS(); why != nil {
		return nil, why
	}
	if w.devices() > 1 {
		return nil, blocked("cannot give one lease several MPS shares, as a process reaches only one MPS daemon")
	}
	var inInstance *obstacle
	if wantsMIG, _ := r.wantsMIG(); w.Isolation == MPS && r.forbids(MIG) == nil && (r.state.MIG || wantsMIG) {
		var offers []offer
		if offers, inInstance = r.sharedInstanceOffers(w); len(offers) > 0 {
			return offers, nil
		}
	}
	p := r.mpsPool(r.UUID, r.facts.UsableMiB, r.facts.Fraction)
	offers, why := r.cardOffer(p, w, r.free(p))
	if why = cmp.Or(why, r.outOfClients(p), r.servesAnotherUser(p, w)); why != nil {
		return nil, cmp.Or(inInstance, why)
	}
	return offers, nil
}

// outOfClients keeps a client's place for every lease, also for one that has not started its process yet.
func (r *room) outOfClients(p pool) *obstacle {
	clients := 0
	for _, c := range r.claims {
		if p.holds(c) {
			clients += max(c.processes, 1)
		}
	}
	if limit := r.config.MPS.MaxClients; clients >= limit {
		return blocked("has all of its %d MPS clients in use", limit)
	}
	return nil
}

// servesAnotherUser keeps a second user off an MPS daemon that would leave their clients hanging.
func (r *room) servesAnotherUser(p pool, w want) *obstacle {
	const anyone = -1
	taken := slices.ContainsFunc(r.claims, func(c claim) bool { return p.holds(c) && c.uid != w.uid })
	if taken && w.uid != anyone && r.state.MPS[p.device].SingleUser {
		return blocked("is shared through this driver's MPS, which serves one user at a time, and another has it")
	}
	return nil
}

// sharedInstanceOffers fills the instances that are shared already before it takes another.
func (r *room) sharedInstanceOffers(w want) ([]offer, *obstacle) {
	var offers []offer
	for _, c := range r.claims {
		in := findInstance(r.instances, c.Instance)
		if c.Isolation != MPS || in == nil || in.Fault.What != "" {
			continue
		}
		profile, _ := r.state.Profiles.ByID(in.ProfileID)
		p := r.instancePool(profile, in.Serial, c.Device)
		if grant, why := r.softGrant(p, w, r.free(p)); why == nil && r.outOfClients(p) == nil && r.servesAnotherUser(p, w) == nil {
			grant.Instance, grant.Unit, grant.Profile, grant.Device = c.Instance, c.Unit, c.Profile, c.Device
			offers = append(offers, offer{grant: grant, rank: rank{cost: r.free(p)}})
		}
	}
	if len(offers) > 0 {
		return offers, nil
	}
	memorySlices, _ := r.state.Profiles.Slices()
	grants := map[string]Grant{}
	offers, why := r.instanceOffers(w, func(profile gpu.Profile) bool {
		p := r.instancePool(profile, -1, "")
		grant, why := r.softGrant(p, w, p.capacityMiB)
		grants[profile.Name.String()] = grant
		return why == nil && (profile.Size < memorySlices || r.fixed != nil || r.config.HandsOff)
	})
	for i := range offers {
		place, grant := offers[i].grant, grants[offers[i].grant.Profile]
		grant.Instance, grant.Unit, grant.Profile, grant.Device = place.Instance, place.Unit, place.Profile, place.Device
		offers[i].grant = grant
	}
	return offers, why
}

func (mpsSharing) crowded(r *room, grant Grant) bool {
	if grant.Instance != 0 {
		return r.strangerIn(findInstance(r.instances, grant.Instance)) && r.tenantsOf(pool{instance: grant.Instance}) == 1
	}
	return len(r.strangers) > 0 && r.free(r.mpsPool(r.UUID, r.facts.UsableMiB, 1)) < 0
}
