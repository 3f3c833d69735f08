package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// cardForAdmin finds the card on which an admin wants to take an action.
func (l *Ledger) cardForAdmin(caller policy.Caller, name, action string) (*card.Card, *refusal.Error) {
	if refused := caller.CheckAdmin(l.config, action); refused != nil {
		return nil, refused
	}
	for _, c := range l.cards {
		if c.Present && c.Facts.Is(name) {
			return c, nil
		}
	}
	return nil, refusal.New(refusal.NotFound, "there is no GPU %q; `fracgpuctl status` lists them", name)
}

// Drain takes a card out of leasing by hand, or puts it back. Its leases stay.
type Drain struct {
	Ticket Ticket
	Caller policy.Caller
	GPU    string
	On     bool
	Reason string
}

func (drain Drain) propose(l *Ledger) record.Changes {
	var proposal record.Changes
	if c, refused := l.cardForAdmin(drain.Caller, drain.GPU, drainAction); refused == nil {
		changed := c.Clone()
		changed.Drained = drain.On
		changed.DrainReason = drain.Reason
		proposal.PutCard(changed)
	}
	return proposal
}

const drainAction = "drain or resume a card"

func (drain Drain) apply(l *Ledger) {
	c, refused := l.cardForAdmin(drain.Caller, drain.GPU, drainAction)
	if refused != nil {
		l.refuse(drain.Ticket, refused)
		return
	}
	if drain.On {
		c.Drain(drain.Caller.Name, drain.Reason)
	} else {
		c.Resume(drain.Caller.Name)
	}
	l.reply(drain.Ticket)
}

// ResetCard asks for a card to be reset. It is answered when that is over.
type ResetCard struct {
	Ticket Ticket
	Caller policy.Caller
	GPU    string
}

func (reset ResetCard) apply(l *Ledger) {
	if refused := l.beginReset(reset); refused != nil {
		l.refuse(reset.Ticket, refused)
		return
	}
	l.reset = &reset
}

func (l *Ledger) beginReset(reset ResetCard) *refusal.Error {
	c, refused := l.cardForAdmin(reset.Caller, reset.GPU, "reset a card")
	switch {
	case refused != nil:
		return refused
	case l.config.HandsOff:
		return refusal.New(refusal.NotAllowed, "hands-off forbids resetting a card")
	case l.reset != nil:
		return refusal.New(refusal.CardInUse, "a reset is under way; try again when it is over")
	case slices.ContainsFunc(l.cards, (*card.Card).IsHung):
		return refusal.New(refusal.Hardware, "a call to the driver hangs, so no card can be reset; reboot")
	}
	return c.BeginReset(reset.Caller.Name)
}

func (l *Ledger) answerReset(failure *refusal.Error) {
	if failure != nil {
		l.refuse(l.reset.Ticket, failure)
	} else {
		l.reply(l.reset.Ticket)
	}
	l.reset = nil
	l.resetEndedAt = l.now
}

// Note records an admin's action that the ledger has no other part in.
type Note struct {
	Caller  policy.Caller
	Kind    record.EventKind
	Message string
}

func (note Note) apply(l *Ledger) {
	l.emit(record.Event{Kind: note.Kind, Owner: note.Caller.User, Message: note.Message})
}

// Retire puts the cards back as they were found, for the removal of fracgpu. A lease with running work keeps what it has.
type Retire struct{}

func (Retire) apply(l *Ledger) {
	settings := *l.config
	settings.Mode = config.ModeAuto
	settings.GPUs = nil
	settings.MIG = config.MIG{StopUnits: l.config.MIG.StopUnits}
	settings.Policy.Unleased = config.AllowUnleased
	Configured{Config: &settings}.apply(l)
	for _, c := range l.cards {
		c.Retire()
	}
	removed := record.End{Reason: record.Cancelled, Detail: "cancelled, as fracgpu is being removed", At: l.now}
	for _, j := range l.openJobs {
		l.endQueuedTasks(j, record.TaskCancelled, removed.Detail)
	}
	for _, r := range slices.Clone(l.requests) {
		l.cancelRequest(r, removed)
	}
	for _, e := range l.entries {
		if e.IsLive() && !e.hasProcesses() && !e.HasMembers() && len(e.Pause.Processes) == 0 && !l.awaitsFirstPoll(e) {
			l.end(e, record.Released, "released, as fracgpu is being removed")
		}
	}
}

// AtRest reports whether nothing is ending, and no card is being changed.
func (l *Ledger) AtRest() bool {
	isChanging := func(c *card.Card) bool { return c.Running() != nil && c.Running().Kind() != order.KindPoll }
	return !slices.ContainsFunc(l.entries, (*entry).IsEnding) && !slices.ContainsFunc(l.cards, isChanging)
}

// TakeBack makes the daemon the owner of every foreign instance, after their records have been lost.
type TakeBack struct{ Ticket Ticket }

func (TakeBack) propose(l *Ledger) record.Changes {
	var proposal record.Changes
	for _, c := range l.cards {
		if c.Mode() != config.ModeOff {
			changed := c.Clone()
			changed.TakeBack()
			proposal.PutCard(changed)
		}
	}
	return proposal
}

func (take TakeBack) apply(l *Ledger) {
	for _, c := range l.cards {
		if c.Mode() != config.ModeOff {
			c.TakeBack()
		}
	}
	l.reply(take.Ticket)
}
