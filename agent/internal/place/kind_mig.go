package place

import (
	"errors"
	"math"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing"
)

// migKind gives each share a compute instance.
type migKind struct{}

func (migKind) candidates(c *Card, r Request) ([]candidate, *Obstacle) {
	if obstacle := c.Forbids(record.MIG); obstacle != nil {
		return nil, obstacle
	}
	var enough gpu.Profiles
	for _, profile := range c.State.Profiles {
		if c.isEnough(profile, r) {
			enough = append(enough, profile)
		}
	}
	return c.instanceCandidates(r, enough)
}

// isEnough reports whether an instance of the profile satisfies the request.
func (c *Card) isEnough(profile gpu.Profile, r Request) bool {
	if r.Share.IsProfile() && profile.Name != r.Share.Profile.Instance() {
		return false
	}
	memorySlices, computeSlices := c.State.Profiles.Slices()
	switch {
	case percentOf(computeSlicesFor(profile, r), computeSlices) < r.ComputePercent:
		return false
	case r.Share.IsProfile():
		return true
	case profile.Size == memorySlices:
		return false // a part is never rounded up to a card
	}
	return profile.MemoryMiB >= r.Share.MemoryMiB && float64(profile.Size) >= r.Share.Fraction*float64(memorySlices)-1e-9
}

func percentOf(part, whole int) int { return int(math.Round(100 * float64(part) / float64(whole))) }

// computeSlicesFor returns the size of the compute instance that the request gets in an instance of the profile.
func computeSlicesFor(profile gpu.Profile, r Request) int {
	if r.Share.IsProfile() {
		return r.Share.Profile.Compute
	}
	return profile.Name.Slices
}

func (migKind) severalPerCard() bool { return true }

func (migKind) check(c *Card, added Allocation) error {
	for _, other := range c.Allocations {
		if other.Instance != added.Instance {
			continue
		}
		if other.ComputeIndex == added.ComputeIndex {
			return errors.New("the compute instance has another lease")
		}
		if other.Owner != added.Owner {
			return errors.New("another user has the instance's memory")
		}
	}
	return c.checkPrivacy(added)
}

func (c *Card) checkPrivacy(added Allocation) error {
	for _, other := range c.Allocations {
		if other.Instance == added.Instance && (other.Private || added.Private) {
			return errors.New("the instance would be shared with a lease that must be alone in it")
		}
	}
	return nil
}

func (migKind) crowdedOut(c *Card, a record.Allocation) bool {
	return c.hasUnleasedIn(c.Instances.Find(a.Instance))
}

func (migKind) ceiling(c *Card) Ceiling {
	var highest Ceiling
	var taken packing.Mask
	for _, a := range c.Allocations {
		if in := c.Instances.Find(a.Instance); in != nil {
			taken |= spanOf(in)
		}
		if a.Isolation == record.MPS {
			highest = highest.max(c.poolCeiling(c.mpsPoolOf(a.Allocation)))
		}
	}
	memorySlices, _ := c.State.Profiles.Slices()
	for _, profile := range c.State.Profiles {
		if len(packing.FreeStarts(profile, taken)) > 0 {
			fraction := float64(profile.Size)/float64(memorySlices) + fractionTolerance
			highest = highest.max(Ceiling{memoryMiB: profile.MemoryMiB, fraction: fraction})
		}
	}
	return highest
}
