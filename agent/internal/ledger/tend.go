package ledger

import (
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
)

// How often a card is looked at when nothing else asks for it.
const (
	fullLookInterval    = 10 * time.Second // at its instances too, which takes several calls to the driver for each
	restingLookInterval = 2 * time.Second
	watchLookInterval   = 400 * time.Millisecond // for the watchdog, which has two seconds
	closeLookInterval   = 200 * time.Millisecond // while processes are being ended
)

// tend orders the card's next step.
func (l *Ledger) tend(c *card) {
	if !c.present || c.running != nil {
		return
	}
	var op Op
	if c.reset != nil {
		op = l.resetOp(c)
	} else if c.seen > 0 && c.unreadable == nil {
		l.tidy(c)
		op = l.nextChange(c)
	}
	if op == nil {
		op = l.nextLook(c)
	}
	if op != nil {
		c.running = &running{op: op, seq: l.seq, since: l.now}
		l.out.Orders = append(l.out.Orders, Order{Card: c.UUID, Op: op})
	}
}

func (l *Ledger) nextLook(c *card) Op {
	age := l.now.Sub(c.lookedAt)
	switch {
	case age < 0 || (c.lookWanted > c.seen && (c.unreadable == nil || age >= closeLookInterval)):
		return Look{}
	case c.unreadable != nil && age < restingLookInterval:
		return nil
	case c.unreadable != nil || l.now.Sub(c.fullLookAt) >= fullLookInterval:
		return Look{}
	case age >= restingLookInterval:
		return Look{Quick: true}
	case age >= watchLookInterval && l.watches(c):
		return Look{Quick: true}
	case age >= closeLookInterval && slices.ContainsFunc(c.holds, func(h *hold) bool { return h.lease.ending() }):
		return Look{Quick: true}
	}
	return nil
}

func (l *Ledger) watches(c *card) bool {
	return l.anyBound || slices.ContainsFunc(c.holds, (*hold).soft)
}

// tidy drops the plans that nobody needs any more, and dooms the instances that have been warm for long enough.
func (l *Ledger) tidy(c *card) {
	wantsMIG, decided := c.wantsMIG()
	kept := l.followLayout(c)
	for i := range c.Instances {
		in := &c.Instances[i]
		if c.config.HandsOff {
			c.makeDo(in)
		}
		needed := c.holdsOn(in.Serial) || slices.Contains(kept, in.Serial)
		if needed || in.idleSince.IsZero() {
			in.idleSince = l.now
		}
		if needed || in.Foreign || in.Doomed || in.Fault.What != "" || (c.config.HandsOff && in.Stage == Built) {
			continue
		}
		empty := !slices.ContainsFunc(in.Units, func(u Unit) bool { return u.UUID != "" })
		cold := l.now.Sub(in.idleSince) >= c.config.MIG.KeepWarm.Duration
		if empty || cold || (decided && !wantsMIG) {
			in.Doomed, c.dirty = true, true
		}
	}
	count := len(c.Instances)
	c.Instances = slices.DeleteFunc(c.Instances, func(in Instance) bool { return in.Doomed && in.Stage == Planned })
	c.dirty = c.dirty || len(c.Instances) != count
}

// makeDo adapts an instance to hands-off: what does not exist will not, and what does will stay.
func (c *card) makeDo(in *Instance) {
	for unit, u := range in.Units {
		if u.UUID == "" {
			c.evict(in.Serial, unit)
		}
	}
	if in.Doomed && in.Stage == Built {
		in.Doomed, c.dirty = false, true
	}
}

// nextChange returns the next step towards the shape that the card should have. Tenants come
// first, so that one who has left is shut out before its device is destroyed or given to another.
func (l *Ledger) nextChange(c *card) Op {
	// A drained card may be under repair, so it is not set up again behind the operator's back.
	if op := l.admitOp(c); op != nil || c.config.HandsOff || (c.Drained && !c.retiring && len(c.holds) == 0 && l.destroyOp(c) == nil) {
		return op
	}
	// Something that a request waits for goes before clearing up that nobody waits for.
	for _, next := range []func(*card) Op{l.switchOp, l.buildOp, l.destroyOp} {
		if op := next(c); op != nil {
			return op
		}
	}
	return nil
}

// outdated reports whether the card needs a look before an instance is made or destroyed: another tool may have been at it.
func (l *Ledger) outdated(c *card) bool { return l.now.Sub(c.fullLookAt) >= restingLookInterval }

func (l *Ledger) mayRetry(c *card, kind opKind) bool { return c.troubles[kind].mayRetry(l.now) }

func (l *Ledger) switchOp(c *card) Op {
	on, decided := c.wantsMIG()
	switch {
	case !decided || (c.mode == config.ModeOff && len(c.holds) == 0):
		if c.state.MIG == c.state.MIGPending {
			delete(c.troubles, kindSwitch)
		}
		return nil
	case on == c.state.MIG && on == c.state.MIGPending:
		delete(c.troubles, kindSwitch)
		return nil
	case on == c.state.MIG || !l.mayRetry(c, kindSwitch):
		return nil
	}
	if in := c.room(everyLease).inUse(want{since: l.seq + 1}); in != nil {
		c.probing = false
		// The hardware was not touched, so there is no reason to back off.
		why := obstacle{ReasonCardInUse, in.text + ", so MIG cannot be turned " + onOff(on)}
		l.noteTrouble(c, stepKey{kind: kindSwitch}, l.nextTrouble(trouble{}, why, true))
		l.replacePending(c)
		return nil
	}
	if slices.ContainsFunc(c.Instances, func(in Instance) bool { return in.Stage != Planned }) {
		return nil // they are doomed, and go first
	}
	if before := c.state.MIG; c.MIGBefore == nil {
		c.MIGBefore, c.dirty = &before, true
	}
	return SwitchMIG{On: on, StopUnits: c.config.MIG.StopUnits}
}

func (l *Ledger) buildOp(c *card) Op {
	if !c.state.MIG || !l.mayRetry(c, kindBuild) {
		return nil
	}
	for i := range c.Instances {
		in := &c.Instances[i]
		if in.Doomed || in.Foreign || c.waitsForDestroy(in) {
			continue
		}
		build := Build{ProfileID: in.ProfileID, Start: in.Start, New: in.Stage == Planned, serial: in.Serial}
		for unit, u := range in.Units {
			held := slices.ContainsFunc(c.holds, func(h *hold) bool { return h.Instance == in.Serial && h.Unit == unit })
			if u.UUID == "" && (held || c.fixed != nil) {
				if l.outdated(c) {
					return Look{}
				}
				build.Computes = append(build.Computes, u.Slices)
				in.Units[unit].Building = true
			}
			if u.UUID != "" || in.Units[unit].Building {
				build.total++
			}
		}
		if len(build.Computes) > 0 {
			if build.New {
				in.Stage = Building
			}
			c.dirty = true
			return build
		}
	}
	return nil
}

// waitsForDestroy reports whether a doomed instance still has the plan's slices, or the last of its profile's count.
func (c *card) waitsForDestroy(plan *Instance) bool {
	if plan.Stage != Planned {
		return false
	}
	alike := 0
	for _, other := range c.Instances {
		if other.Stage != Planned && other.span()&plan.span() != 0 {
			return true
		}
		if other.Stage != Planned && other.ProfileID == plan.ProfileID {
			alike++
		}
	}
	profile, _ := c.state.Profiles.ByID(plan.ProfileID)
	return alike >= profile.Max
}

func (l *Ledger) destroyOp(c *card) Op {
	for _, in := range c.Instances {
		if in.Doomed && in.stuck.mayRetry(l.now) {
			if l.outdated(c) {
				return Look{}
			}
			return Destroy{ProfileID: in.ProfileID, Start: in.Start, serial: in.Serial}
		}
	}
	return nil
}
