package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// observe brings the card's records in line with what it was seen to hold.
func (l *Ledger) observe(c *card, state gpu.State) {
	newAbilities := len(state.Profiles) != len(c.state.Profiles) || state.MIG != c.state.MIG || !state.MPSInstalled || !c.state.MPSInstalled
	mpsBefore := c.state.MPS
	if state.MIG != c.state.MIG {
		delete(c.troubles, kindSwitch)
	}
	c.state = state
	c.probing = c.probing && c.hidesProfiles()
	if newAbilities {
		c.configure(l.config)
	}
	before := cloneInstances(c.Instances)
	c.matchInstances()
	c.dirty = c.dirty || !slices.EqualFunc(before, c.Instances, func(a, b Instance) bool {
		return a.Serial == b.Serial && a.Stage == b.Stage && a.Foreign == b.Foreign && slices.Equal(a.Units, b.Units)
	})
	for _, h := range c.holds {
		h.admitted = h.admitted && h.device() == h.Device
	}
	l.attribute(c)
	l.police(c)
	l.noteMPS(c, mpsBefore)
}

// matchInstances pairs the instances on the card with their records. One that
// no record was building is someone else's, even where it has the shape we wanted.
func (c *card) matchInstances() {
	unmatched := slices.Clone(c.state.Instances)
	for i := range c.Instances {
		in := &c.Instances[i]
		at := slices.IndexFunc(unmatched, func(seen gpu.Instance) bool { return seen.ProfileID == in.ProfileID && seen.Start == in.Start })
		if at < 0 || in.Stage == Planned {
			in.unbuild()
			continue
		}
		in.Stage = Built
		in.matchUnits(unmatched[at].Computes)
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	for _, seen := range unmatched {
		c.Serial++
		in := Instance{Serial: c.Serial, ProfileID: seen.ProfileID, Start: seen.Start, Size: seen.Size, Stage: Built, Foreign: true}
		in.matchUnits(seen.Computes)
		c.Instances = append(c.Instances, in)
	}
	c.yieldToForeign()
}

func (in *Instance) matchUnits(computes []gpu.Compute) {
	for i, unit := range in.Units {
		if !slices.ContainsFunc(computes, func(seen gpu.Compute) bool { return seen.UUID == unit.UUID }) {
			in.Units[i].UUID = ""
		}
	}
	for _, seen := range computes {
		if in.holdsDevice(seen.UUID) {
			continue
		}
		vacant := func(u Unit) bool { return u.UUID == "" && u.Slices == seen.Slices }
		at := slices.IndexFunc(in.Units, func(u Unit) bool { return vacant(u) && u.Building })
		if at < 0 {
			// Someone else has made a compute instance in here, so it is no longer ours to destroy.
			in.Foreign, in.Doomed = true, false
			if at = slices.IndexFunc(in.Units, vacant); at < 0 {
				at, in.Units = len(in.Units), append(in.Units, Unit{Slices: seen.Slices})
			}
		}
		in.Units[at].UUID = seen.UUID
	}
	for i := range in.Units {
		in.Units[i].Building = false
	}
}

// yieldToForeign gives up the plans that other people's instances rule out.
func (c *card) yieldToForeign() {
	for i := range c.Instances {
		in := &c.Instances[i]
		if in.Stage == Planned {
			in.Foreign = false // theirs is gone; one that we build in its place is ours
		}
	}
	for _, in := range c.Instances {
		if !in.Foreign {
			continue
		}
		c.evict(0, -1)
		for unit, u := range in.Units {
			if u.UUID == "" {
				c.evict(in.Serial, unit)
			}
		}
		for i := range c.Instances {
			if plan := &c.Instances[i]; plan.Stage == Planned && plan.span()&in.span() != 0 {
				c.evict(plan.Serial, -1)
				plan.Doomed = true
			}
		}
	}
}
