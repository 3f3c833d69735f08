package ledger

import (
	"errors"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/mig/layout"
)

func arrange(instances []layout.Instance, taken placement.Mask) ([]int, error) {
	profiles := make([]gpu.Profile, len(instances))
	for i, in := range instances {
		profiles[i] = in.Profile
	}
	starts, ok := placement.Arrange(profiles, taken)
	if !ok {
		return nil, errors.New("its instances do not fit on the card together")
	}
	return starts, nil
}

// followLayout plans the instances that the card's fixed layout lacks, and returns the serials of those that belong to it.
// What is leased, in use or someone else's stays where it is, and the layout waits for it.
func (l *Ledger) followLayout(c *card) (kept []int) {
	c.layoutWait = ""
	if c.fixed == nil {
		return nil
	}
	room := c.room(everyLease)
	immovable := func(in *Instance) bool { return room.pinned(in, want{since: l.seq + 1}) }
	// First keep every instance that matches; if the rest then has no room, keep only those that cannot move.
	for _, mayKeep := range []func(*Instance) bool{func(*Instance) bool { return true }, immovable} {
		var taken placement.Mask
		missing := slices.Clone(c.fixed)
		kept = nil
		for i := range c.Instances {
			in := &c.Instances[i]
			at := slices.IndexFunc(missing, in.fulfils)
			if at >= 0 && !in.Doomed && mayKeep(in) {
				missing, kept = slices.Delete(missing, at, at+1), append(kept, in.Serial)
			} else if !immovable(in) {
				continue
			}
			taken |= in.span()
		}
		starts, err := arrange(missing, taken)
		if len(missing) > 0 && (err != nil || c.config.HandsOff || c.holdsOn(0)) {
			continue
		}
		for i := range c.Instances {
			if in := &c.Instances[i]; !in.Doomed && !slices.Contains(kept, in.Serial) && !immovable(in) {
				in.Doomed, c.dirty = true, true
			}
		}
		for i, wanted := range missing {
			c.Serial++
			c.Instances = append(c.Instances, plan(c.Serial, wanted.Profile, starts[i], wanted.Computes...))
			kept, c.dirty = append(kept, c.Serial), true
		}
		return kept
	}
	c.layoutWait = "does not have the configured layout yet: leases, processes or other people's instances are in the way"
	if c.config.HandsOff {
		c.layoutWait = "does not have the configured layout, and hands-off forbids making it"
	}
	return nil
}

func (in *Instance) fulfils(wanted layout.Instance) bool {
	var computes []int
	for _, unit := range in.Units {
		computes = append(computes, unit.Slices)
	}
	slices.SortFunc(computes, func(a, b int) int { return b - a })
	return in.ProfileID == wanted.Profile.ID && slices.Equal(computes, wanted.Computes)
}

func plan(serial int, profile gpu.Profile, start int, computes ...int) Instance {
	in := Instance{Serial: serial, ProfileID: profile.ID, Start: start, Size: profile.Size, Stage: Planned}
	for _, count := range computes {
		in.Units = append(in.Units, Unit{Slices: count})
	}
	return in
}
