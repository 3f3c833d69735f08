package card

import (
	"errors"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/packing"
	"github.com/fracgpu/fracgpu/mig/layout"
)

// arrange returns a first slice for each of the instances.
func arrange(instances []layout.Instance, taken packing.Mask) ([]int, error) {
	profiles := make([]gpu.Profile, len(instances))
	for i, in := range instances {
		profiles[i] = in.Profile
	}
	starts, ok := place.Arrange(profiles, taken)
	if !ok {
		return nil, errors.New("its instances do not fit on the card together")
	}
	return starts, nil
}

// followLayout plans the instances that the card's configured layout lacks, and returns the serials of those that belong to it.
// What is leased, in use or someone else's stays where it is, and the layout waits for it.
func (c *Card) followLayout() []int {
	c.layoutWait = ""
	if c.settings.Layout == nil {
		return nil
	}
	snapshot := c.Snapshot()
	isPinned := func(in *record.Instance) bool {
		return snapshot.IsPinned(in, place.Request{FailuresSince: place.NoFailures})
	}
	// First try to keep every instance that matches. If the rest then has no room, keep only those that cannot move.
	for _, keepWarm := range []bool{true, false} {
		if kept, ok := c.completeLayout(isPinned, keepWarm); ok {
			return kept
		}
	}
	c.layoutWait = "does not have the configured layout yet: leases, processes or other people's instances are in the way"
	if c.settings.Config.HandsOff {
		c.layoutWait = "does not have the configured layout, and hands-off forbids making it"
	}
	return nil
}

// completeLayout changes nothing if the missing instances cannot be made.
func (c *Card) completeLayout(isPinned func(*record.Instance) bool, keepWarm bool) (kept []int, ok bool) {
	var taken packing.Mask
	var surplus []int
	missing := slices.Clone(c.settings.Layout)
	for i := range c.Instances {
		in := &c.Instances[i]
		match := slices.IndexFunc(missing, func(wanted layout.Instance) bool { return fulfils(in, wanted) })
		switch {
		case match >= 0 && !in.PendingDestroy && (keepWarm || isPinned(in)):
			missing = slices.Delete(missing, match, match+1)
			kept = append(kept, in.Serial)
			taken |= packing.Span(in.Start, in.Size)
		case isPinned(in):
			taken |= packing.Span(in.Start, in.Size)
		default:
			surplus = append(surplus, in.Serial)
		}
	}
	starts, err := arrange(missing, taken)
	if len(missing) > 0 && (err != nil || c.settings.Config.HandsOff || c.isAllocated(0)) {
		return nil, false
	}
	for _, serial := range surplus {
		c.Instances.Find(serial).PendingDestroy = true
	}
	for i, wanted := range missing {
		c.PlanInstance(place.NewInstance(c.LastSerial+1, wanted.Profile, starts[i], wanted.Computes...))
		kept = append(kept, c.LastSerial)
	}
	return kept, true
}

func fulfils(in *record.Instance, wanted layout.Instance) bool {
	var computes []int
	for _, compute := range in.Computes {
		computes = append(computes, compute.Slices)
	}
	slices.Sort(computes)
	slices.Reverse(computes)
	return in.ProfileID == wanted.Profile.ID && slices.Equal(computes, wanted.Computes)
}
