package place

import (
	"math"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// mpsKind makes shares the clients of an MPS server, on a card or in an instance.
type mpsKind struct{}

func (c *Card) mpsPool(device string, memoryMiB int, fraction float64) pool {
	overheadMiB := c.ContextMiB(fraction)
	if set := c.Config.MPS.ContextOverhead; set != nil {
		overheadMiB = int(*set)
	}
	return pool{
		isolation:   record.MPS,
		device:      device,
		fraction:    fraction,
		capacityMiB: memoryMiB - int(c.Config.MPS.ServerOverhead),
		overheadMiB: overheadMiB,
	}
}

func (c *Card) mpsPoolOfCard() pool { return c.mpsPool(c.UUID, c.UsableMiB, c.Fraction) }

func (c *Card) mpsPoolOfProfile(profile gpu.Profile) pool {
	memorySlices, _ := c.State.Profiles.Slices()
	return c.mpsPool("", profile.MemoryMiB, float64(profile.Size)/float64(memorySlices))
}

// mpsPoolOf returns the pool that an MPS allocation is in.
func (c *Card) mpsPoolOf(a record.Allocation) pool {
	in := c.Instances.Find(a.Instance)
	if in == nil {
		return c.mpsPoolOfCard()
	}
	profile, _ := c.State.Profiles.ByID(in.ProfileID)
	p := c.mpsPoolOfProfile(profile)
	p.instance = in.Serial
	p.device = a.Device
	return p
}

// LacksMPS says why the card cannot run MPS.
func (c *Card) LacksMPS() *Obstacle {
	switch {
	case c.VGPU:
		return because(NoMPSOnVGPU)
	case !c.VoltaOrNewer:
		return because(NoMPSBeforeVolta)
	case !c.State.MPSInstalled:
		return because(MPSNotInstalled)
	}
	return nil
}

func (mpsKind) candidates(c *Card, r Request) ([]candidate, *Obstacle) {
	if obstacle := c.LacksMPS(); obstacle != nil {
		return nil, obstacle
	}
	if r.allocationsPerLease() > 1 {
		return nil, because(SeveralMPSShares)
	}
	// MPS runs in an instance only for a request that names MPS. Any other is better off with the instance to itself.
	var notInInstance *Obstacle
	if r.Isolation == record.MPS && c.onlySoft == "" && c.Forbids(record.MIG) == nil && (c.State.MIG || c.WantsMIG) {
		found := c.sharedInstanceCandidates(r)
		if len(found) == 0 {
			found, notInInstance = c.unsharedInstanceCandidates(r)
		}
		if len(found) > 0 {
			return found, nil
		}
	}
	p := c.mpsPoolOfCard()
	one, obstacle := c.softCandidate(p, r, c.free(p))
	if obstacle == nil {
		obstacle = c.refusesClient(p, r)
	}
	switch {
	case obstacle == nil:
		limitCompute(&one.allocation, p, r)
		return []candidate{one}, nil
	case notInInstance != nil:
		return nil, notInInstance
	default:
		return nil, obstacle
	}
}

// limitCompute gives an allocation the part of the pool's threads that was asked for. A fraction is a part of those too, and a size has no cap.
func limitCompute(a *record.Allocation, p pool, r Request) {
	a.ComputePercent = r.ComputePercent
	if a.ComputePercent == 0 && r.Share.Fraction > 0 {
		part := float64(a.FootprintMiB()) / float64(p.capacityMiB)
		a.ComputePercent = max(int(math.Ceil(100*part-0.01)), 1)
	}
}

// refusesClient says why the pool's MPS server cannot serve one more lease.
func (c *Card) refusesClient(p pool, r Request) *Obstacle {
	clients := 0
	hasOtherUser := r.Owner == Strangers && r.Isolation != record.MPS // other kinds of share can seat more of them
	for i := range c.Allocations {
		if a := &c.Allocations[i]; a.Instance == p.instance {
			clients += max(a.Processes, 1) // a lease that has not started its process yet will need a place too
			hasOtherUser = hasOtherUser || !r.sharesOwnerWith(a)
		}
	}
	if clients >= c.Config.MPS.MaxClients {
		return because(NoMPSClients)
	}
	// A single-user server would leave the second user's clients hanging.
	if hasOtherUser && r.Owner != AnyOwner && c.State.MPSSingleUser {
		return because(MPSServesOtherUser)
	}
	return nil
}

// sharedInstanceCandidates lists the instances that have MPS shares already, and room for this one.
func (c *Card) sharedInstanceCandidates(r Request) []candidate {
	var found []candidate
	for _, neighbour := range c.Allocations {
		in := c.Instances.Find(neighbour.Instance)
		if neighbour.Isolation != record.MPS || in == nil || in.Fault.IsSet() {
			continue
		}
		if neighbour.Private || r.Private || spanOf(in)&c.fencedSlices != 0 {
			continue
		}
		p := c.mpsPoolOf(neighbour.Allocation)
		allocation, obstacle := c.sizeSoftShare(p, r, c.free(p))
		if obstacle != nil || c.refusesClient(p, r) != nil {
			continue
		}
		limitCompute(&allocation, p, r)
		putBeside(&allocation, neighbour.Allocation)
		found = append(found, candidate{allocation: allocation, rank: rank{cost: c.free(p)}})
	}
	return found
}

// unsharedInstanceCandidates lists the ways to make the request the first MPS share of an instance.
func (c *Card) unsharedInstanceCandidates(r Request) ([]candidate, *Obstacle) {
	memorySlices, _ := c.State.Profiles.Slices()
	byProfile := map[string]record.Allocation{}
	var enough gpu.Profiles
	for _, profile := range c.State.Profiles {
		if profile.Size == memorySlices && c.makesInstancesOnDemand() {
			continue // MPS on the card itself does as well
		}
		p := c.mpsPoolOfProfile(profile)
		allocation, obstacle := c.sizeSoftShare(p, r, p.capacityMiB)
		if obstacle == nil {
			limitCompute(&allocation, p, r)
			byProfile[profile.Name.String()] = allocation
			enough = append(enough, profile)
		}
	}
	found, obstacle := c.instanceCandidates(r, enough)
	for i := range found {
		allocation := byProfile[found[i].allocation.Profile]
		putBeside(&allocation, found[i].allocation)
		found[i].allocation = allocation
	}
	return found, obstacle
}

// putBeside puts an allocation into the compute instance that another has.
func putBeside(a *record.Allocation, other record.Allocation) {
	a.Instance = other.Instance
	a.ComputeIndex = other.ComputeIndex
	a.Profile = other.Profile
	a.Device = other.Device
}

func (mpsKind) severalPerCard() bool { return false }

func (mpsKind) check(c *Card, added Allocation) error {
	if added.Instance != 0 {
		if err := c.checkPrivacy(added); err != nil {
			return err
		}
	}
	return c.checkPool(c.mpsPoolOf(added.Allocation), added)
}

func (mpsKind) crowdedOut(c *Card, a record.Allocation) bool {
	if a.Instance != 0 {
		return c.hasUnleasedIn(c.Instances.Find(a.Instance)) && c.countIn(a.Instance) == 1
	}
	return len(c.Unleased) > 0 && c.free(c.mpsPoolOfCard()) < 0
}

func (mpsKind) ceiling(c *Card) Ceiling {
	if c.isAllocated(0) {
		return c.poolCeiling(c.mpsPoolOfCard())
	}
	return migKind{}.ceiling(c)
}
