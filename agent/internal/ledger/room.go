package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// room is a scratch copy of what occupies a card. Placement tries things out on rooms and commits the ones it keeps.
type room struct {
	*card
	instances []Instance // shared with the card and with clones, so replaced and never changed in place
	serial    int
	claims    []claim
	strangers []gpu.Process
	reserved  placement.Mask // for a request that waits
	closed    bool           // all of it is
	changed   bool
	// ideal is the card at its best: empty and in good health. What does not fit there never will.
	ideal bool
}

type claim struct {
	*Grant
	uid, processes int
	private        bool
	flock          string
}

type rooms []*room

func everyLease(*lease) bool   { return true }
func notEnding(le *lease) bool { return !le.ending() }

// room returns the card as it would be with only the leases that count.
func (c *card) room(counts func(*lease) bool) *room {
	r := &room{card: c, instances: c.Instances, serial: c.Serial, strangers: c.strays}
	for _, h := range c.holds {
		if counts(h.lease) {
			r.claims = append(slices.Grow(r.claims, len(c.holds)-len(r.claims)), claim{&h.Grant, h.lease.Owner.UID, len(h.processes), h.lease.Terms.Destroy, h.lease.flock()})
		}
	}
	return r
}

func (l *Ledger) rooms(counts func(*lease) bool) rooms { return l.roomsOf(l.cards, counts) }

// roomsOf also leaves out what is kept for waiters, unless the lease that is asking will have expired before they need it.
func (l *Ledger) roomsOf(cards []*card, counts func(*lease) bool) rooms {
	all := make(rooms, 0, len(cards))
	for _, c := range cards {
		if !c.present {
			continue
		}
		r := c.room(counts)
		for _, kept := range l.reservations {
			if kept.card == c && !kept.yields(l.asking, l.now) {
				r.respect(kept, counts)
			}
		}
		all = append(all, r)
	}
	return all
}

func (l *Ledger) idealRooms() rooms {
	all := l.rooms(func(*lease) bool { return false })
	for _, r := range all {
		r.ideal, r.strangers, r.claims, r.reserved, r.closed = true, nil, nil, 0, false
		if r.config.HandsOff {
			continue
		}
		r.instances = nil
		for _, fixed := range r.fixed {
			r.serial++
			r.instances = append(r.instances, plan(r.serial, fixed.Profile, 0, fixed.Computes...))
		}
	}
	return all
}

func (rs rooms) clone() rooms {
	clones := make(rooms, len(rs))
	for i, r := range rs {
		clone := *r
		clone.claims = slices.Clip(r.claims)
		clones[i] = &clone
	}
	return clones
}

// commit makes the plans in the rooms the cards' own.
func (rs rooms) commit() {
	for _, r := range rs {
		if r.changed {
			r.dirty = r.dirty || !slices.EqualFunc(r.Instances, r.instances, func(a, b Instance) bool {
				return a.Doomed == b.Doomed && len(a.Units) == len(b.Units)
			})
			r.Instances, r.Serial = r.instances, r.serial
			r.retryNow()
		}
	}
}

// obstacle is why a card cannot serve a request, worded to follow "GPU 3".
type obstacle struct {
	reason Reason
	text   string
}

func blocked(format string, args ...any) *obstacle {
	return &obstacle{ReasonNoRoom, fmt.Sprintf(format, args...)}
}

var errKept = blocked("keeps its free room for a request that was there first")

// closedTo says why the card serves no share of any kind to this request.
func (r *room) closedTo(w want) *obstacle {
	switch {
	case !w.selects(r.card):
		return blocked("is not the card that was asked for")
	case r.ideal:
		return nil
	case r.unfitness() != "":
		return blocked("%s", r.unfitness())
	case r.Drained:
		return blocked("is drained")
	case r.reset != nil:
		return blocked("is being reset")
	case r.closed:
		return errKept
	case r.seen == 0:
		return blocked("has not answered yet")
	}
	return nil
}

func (r *room) troubleFor(failed stepKey, w want) *obstacle {
	if t := r.failures[failed]; t.stops(w) && !r.ideal {
		return new(t.obstacle)
	}
	return nil
}

// cannotBecome says why the card cannot give shares of instances (mig) or shares of itself (not mig).
func (r *room) cannotBecome(mig bool, w want) *obstacle {
	if slices.ContainsFunc(r.claims, func(c claim) bool { return (c.Instance != 0) != mig }) {
		return r.describeClaims()
	}
	switch {
	case !mig && r.reserved != 0:
		return errKept
	case r.state.MIG == mig:
		return nil
	case r.config.HandsOff:
		return blocked("has MIG %s, and hands-off forbids changing that", onOff(!mig))
	}
	return cmp.Or(r.inUse(w), r.troubleFor(stepKey{kind: kindSwitch}, w))
}

// inUse says what, apart from leases, keeps the card from changing shape.
func (r *room) inUse(w want) *obstacle {
	if r.state.Display {
		return &obstacle{ReasonCardInUse, "drives a display"}
	}
	if len(r.strangers) > 0 {
		return describeStranger(r.strangers[0])
	}
	for _, in := range r.instances {
		if in.Foreign {
			return &obstacle{ReasonCardInUse, "holds MIG instances that fracgpu did not create"}
		}
		if in.Fault.What != "" {
			return blocked("%s", in.faultText())
		}
		if in.stuck.stops(w) {
			return &in.stuck.obstacle
		}
	}
	return nil
}

func describeStranger(process gpu.Process) *obstacle {
	return &obstacle{ReasonCardInUse, fmt.Sprintf("is in use by a process with no lease (%s, pid %d, user %s)", process.Command, process.PID, process.User)}
}

func (r *room) describeClaims() *obstacle {
	switch first := r.claims[0]; {
	case first.Isolation == Whole:
		return blocked("is leased whole")
	case first.Instance != 0:
		return blocked("has leased MIG instances")
	default:
		return blocked("is shared through %s", first.Isolation)
	}
}

func (r *room) claimed(serial int) bool {
	return slices.ContainsFunc(r.claims, func(c claim) bool { return c.Instance == serial })
}

func (r *room) strangerIn(in *Instance) bool {
	return slices.ContainsFunc(r.strangers, func(p gpu.Process) bool { return in.holdsDevice(p.Device) })
}

// pinned reports whether an instance must stay where it is. The others are warm, and give way.
func (r *room) pinned(in *Instance, w want) bool {
	return in.Foreign || r.config.HandsOff || r.claimed(in.Serial) || r.strangerIn(in) || in.stuck.stops(w) || in.Fault.What != ""
}

// take occupies what an offer names.
func (r *room) take(o offer, w want) Grant {
	grant := o.grant
	grant.Card, r.changed, r.instances = r.UUID, true, cloneInstances(r.instances)
	for i := range r.instances {
		if in := &r.instances[i]; slices.Contains(o.evict, in.Serial) {
			in.Doomed = true
			in.stuck.retryNow()
		}
	}
	if o.create != nil {
		r.serial++
		in := *o.create
		in.Serial, grant.Instance = r.serial, r.serial
		r.instances = append(r.instances, in)
	} else if in := findInstance(r.instances, grant.Instance); in != nil && grant.Unit == len(in.Units) {
		in.Units = append(in.Units, Unit{Slices: in.Units[0].Slices})
	}
	r.claims = append(r.claims, claim{Grant: &grant, uid: w.uid, private: w.private, flock: w.flock})
	return grant
}
