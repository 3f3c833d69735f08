package ledger

import (
	"errors"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// resetPatience is longer than the worker lets a reset take.
const resetPatience = 150 * time.Second

// ResetCard asks for a card to be reset. It is answered when that is over.
type ResetCard struct {
	Ticket Ticket
	Caller Caller
	GPU    string
}

func (e ResetCard) apply(l *Ledger) {
	c, refusal := l.cardForAdmin(e.Caller, e.GPU, "reset a card")
	if refusal == nil {
		refusal = l.checkReset(c)
	}
	if refusal != nil {
		l.deny(e.Ticket, refusal)
		return
	}
	c.reset = &e
	l.changed = true
}

func (l *Ledger) checkReset(c *card) *Refusal {
	index := c.facts.Index
	switch {
	case l.config.HandsOff:
		return refuse(ReasonNotAllowed, "hands-off forbids resetting a card")
	case l.resetting():
		return refuse(ReasonCardInUse, "a reset is under way; try again when it is over")
	case slices.ContainsFunc(l.cards, func(other *card) bool { return other.hung }):
		return refuse(ReasonHardware, "a call to the driver hangs, so no card can be reset; reboot")
	case errors.Is(c.unreadable, gpu.ErrLost):
		return refuse(ReasonHardware, "GPU %d has fallen off the bus, which a reset cannot mend; reboot", index)
	case len(c.holds) > 0:
		return refuse(ReasonCardInUse, "GPU %d has leases; run `fracgpuctl drain %d`, and release them or wait for them to end", index, index)
	case len(c.strays) > 0 && c.unreadable == nil:
		return refuse(ReasonCardInUse, "GPU %d %s", index, describeStranger(c.strays[0]).text)
	case slices.ContainsFunc(c.Instances, func(in Instance) bool { return in.Foreign }):
		return refuse(ReasonCardInUse, "GPU %d holds MIG instances that fracgpu did not create, which a reset would destroy", index)
	}
	return nil
}

func (l *Ledger) resetting() bool {
	return slices.ContainsFunc(l.cards, func(c *card) bool { return c.reset != nil })
}

// resetOp stops the card's MPS first, if the card can be worked with at all.
func (l *Ledger) resetOp(c *card) Op {
	if admit := l.admitOp(c); admit != nil && c.unreadable == nil {
		return admit
	}
	return Reset{StopUnits: l.config.MIG.StopUnits}
}

func (l *Ledger) finishReset(c *card, err error) {
	asked := c.reset
	c.reset = nil
	l.resetEndedAt = l.now
	l.changed = true
	if err != nil {
		advice := "stop what has the card open, such as DCGM (mig.stop_units has fracgpud do that), or reboot"
		if errors.Is(err, gpu.ErrDRMLoaded) {
			advice = drmAdvice + ", and " + advice
		}
		l.deny(asked.Ticket, refuse(ReasonHardware, "GPU %d was not reset: %v\n%s", c.facts.Index, err, advice))
		return
	}
	c.sample.NeedsReset = false
	c.Fault = Fault{}
	c.dirty = true
	c.forgetFailures()
	l.notifyCard(c, nil, "reset", "was reset by "+asked.Caller.Name)
	l.reply(asked.Ticket)
}
