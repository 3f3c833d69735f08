package card

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// These Xids are an application's own doing.
var applicationXids = []int{13, 31, 43, 45, 68, 109}

// Answers reports whether the card can be polled and given orders.
func (c *Card) Answers() bool { return c.Present && !c.hung && c.pollErr == nil }

// IsHung reports whether a call to the driver about this card is overdue.
func (c *Card) IsHung() bool { return c.hung }

// UnhealthyReason says why the card must not be leased, worded to follow "GPU 3", or returns "".
func (c *Card) UnhealthyReason() string {
	switch {
	case !c.Present:
		return "is missing"
	case c.hung:
		return "does not answer: a call to the driver hangs"
	case c.pollErr != nil:
		return fmt.Sprintf("cannot be read (%v)", c.pollErr)
	case c.sample.NeedsReset:
		return fmt.Sprintf("needs a reset: run `fracgpuctl reset %d` once it is empty, or reboot", c.Facts.Index)
	case c.Fault.IsSet():
		return "had a hardware fault (" + c.Fault.What + ")"
	default:
		return ""
	}
}

// announceHealth tells the operator and the owners when the card has left or rejoined leasing.
func (c *Card) announceHealth(wasUnhealthy string) {
	isUnhealthy := c.UnhealthyReason()
	if isUnhealthy == wasUnhealthy {
		return
	}
	c.news.RoomChanged = true
	if wasUnhealthy == "" {
		c.announce(record.EventUnhealthy, nil, isUnhealthy)
	} else if isUnhealthy == "" {
		c.announce(record.EventHealthy, nil, "has recovered")
	}
}

// NoteFault takes the card, or the instance that had the fault, out of leasing, unless the fault is harmless.
func (c *Card) NoteFault(now time.Time, reported gpu.Fault) {
	fault := record.Fault{What: "an uncorrectable ECC error", At: now, Xid: reported.Xid}
	if reported.Xid != 0 {
		fault.What = fmt.Sprintf("Xid %d: %s", reported.Xid, explain.Xid(reported.Xid))
	}
	in := c.instanceWithID(reported.Instance)
	switch {
	case slices.Contains(applicationXids, reported.Xid) || slices.Contains(c.settings.Config.Health.IgnoreXids, reported.Xid):
		c.harmless = fault
		c.announce(record.EventXid, in, "reported "+fault.What+"; it stays in service")
	case in != nil:
		in.Fault = fault
		c.announce(record.EventUnhealthy, in, explain.InstanceFault(in))
	default:
		wasUnhealthy := c.UnhealthyReason()
		c.Fault = fault
		c.announceHealth(wasUnhealthy)
	}
}

// Xid returns the Xid that keeps the card out of service, or else a recent one that did it no harm, or 0.
func (c *Card) Xid() int { return cmp.Or(c.Fault.Xid, c.harmless.Xid) }

// instanceWithID returns the record of the instance that the driver knows by that id, or nil.
func (c *Card) instanceWithID(id int) *record.Instance {
	seen := slices.IndexFunc(c.State.Instances, func(in gpu.Instance) bool { return in.ID == id })
	if seen < 0 {
		return nil
	}
	for i := range c.Instances {
		if in := &c.Instances[i]; in.Stage == record.Created && in.Start == c.State.Instances[seen].Start {
			return in
		}
	}
	return nil
}

// Recover takes a fault as over when the card has answered since, asks for no reset, and has been quiet for long enough.
func (c *Card) Recover(now time.Time) {
	if !c.Answers() || c.sample.NeedsReset {
		return
	}
	c.clearFaults(func(f record.Fault) bool {
		return c.sampledAt.After(f.At) && now.Sub(f.At) >= c.settings.Config.Health.RecoverAfter.Duration
	})
}

func (c *Card) clearFaults(isOver func(record.Fault) bool) {
	if isOver(c.harmless) {
		c.harmless = record.Fault{}
	}
	if c.Fault.IsSet() && isOver(c.Fault) {
		wasUnhealthy := c.UnhealthyReason()
		c.Fault = record.Fault{}
		c.announceHealth(wasUnhealthy)
	}
	for i := range c.Instances {
		if in := &c.Instances[i]; in.Fault.IsSet() && isOver(in.Fault) {
			in.Fault = record.Fault{}
			c.announce(record.EventHealthy, in, fmt.Sprintf("has its instance at slice %d back", in.Start))
		}
	}
}

// Drain takes the card out of leasing. Its leases stay.
func (c *Card) Drain(by, reason string) {
	c.Drained = true
	c.DrainReason = reason
	c.news.RoomChanged = true
	if reason != "" {
		by += " (" + reason + ")"
	}
	c.announce(record.EventDrained, nil, "was drained by "+by+": it takes no new leases")
}

// Resume puts the card back into leasing, and takes all of its faults as mended.
func (c *Card) Resume(by string) {
	c.Drained = false
	c.DrainReason = ""
	c.news.RoomChanged = true
	c.clearFaults(func(record.Fault) bool { return true })
	c.forgetFailures()
	c.announce(record.EventResumed, nil, "was resumed by "+by)
}
