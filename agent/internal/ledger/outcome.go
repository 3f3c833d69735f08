package ledger

import (
	"reflect"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// Outcome is what the caller of Apply must do: store the changes, and only then the rest.
type Outcome struct {
	Changes     record.Changes
	Orders      []CardOrder
	Notices     []order.Notice // before the signals
	Signals     []order.Signal
	Checkpoints []order.Checkpoint
	Replies     []Reply
	Events      []record.Event
	Bugs        []error // plans that were stopped by their check

	Granted   []string    // these must be revoked if they cannot be stored or published
	Published []LeaseView // containers can use these from now on
	Withdrawn []string    // and can no longer use these
}

// Add appends a later outcome.
func (o *Outcome) Add(later Outcome) {
	o.Changes.Add(later.Changes)
	o.Orders = append(o.Orders, later.Orders...)
	o.Notices = append(o.Notices, later.Notices...)
	o.Granted = append(o.Granted, later.Granted...)
	o.Checkpoints = append(o.Checkpoints, later.Checkpoints...)
	o.Signals = append(o.Signals, later.Signals...)
	o.Replies = append(o.Replies, later.Replies...)
	o.Events = append(o.Events, later.Events...)
	o.Bugs = append(o.Bugs, later.Bugs...)
	o.Published = slices.DeleteFunc(o.Published, func(lease LeaseView) bool { return slices.Contains(later.Withdrawn, lease.ID) })
	o.Published = append(o.Published, later.Published...)
	o.Withdrawn = append(o.Withdrawn, later.Withdrawn...)
}

// CardOrder is an order for one card's worker.
type CardOrder struct {
	Card  string
	Order order.Order
}

// Ticket stands for one caller that waits for an answer.
type Ticket uint64

// Reply answers a ticket with leases or a refusal.
type Reply struct {
	Ticket        Ticket
	Leases        []LeaseView
	Refusal       *refusal.Error
	Rearrangement Rearrangement // for MakeRoom

	// NeedsDisk says that it must become a refusal if the changes cannot be stored. Its caller then asks again.
	NeedsDisk bool
}

func (l *Ledger) reply(ticket Ticket, leases ...LeaseView) {
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ticket, Leases: leases})
}

// replyOnceStored is for a call that can be repeated. Many of those share one write, where each Change needs its own.
func (l *Ledger) replyOnceStored(ticket Ticket, leases ...LeaseView) {
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ticket, Leases: leases, NeedsDisk: true})
}

func (l *Ledger) refuse(ticket Ticket, refused *refusal.Error) {
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ticket, Refusal: refused})
}

// emit sends an event out, and has it stored if it belongs in the history.
func (l *Ledger) emit(event record.Event) {
	event.Time = l.now
	l.publish(event)
	if event.Held != nil && l.spending != nil {
		l.spending.Add(event, l.now)
	}
	// While the disk refuses writes, only what is billed is kept for later.
	if event.Kind.IsHistory() && (l.diskErr == nil || event.Held != nil) {
		l.out.Changes.History = append(l.out.Changes.History, event)
		l.out.Changes.ForgetBefore = l.now.Add(-l.config.Policy.HistoryRetention.Duration)
	}
}

// publish sends an event out without storing it.
func (l *Ledger) publish(event record.Event) {
	event.Time = l.now
	l.out.Events = append(l.out.Events, event)
}

func hostEvent(kind record.EventKind, message string) record.Event {
	return record.Event{Kind: kind, Message: message}
}

func (e *entry) event(kind record.EventKind, message string) record.Event {
	return record.Event{Kind: kind, Lease: e.ID, Task: e.Task, Owner: e.Owner, Message: message}
}

// Collect returns the records that differ from their stored copies, so no code need say what it has changed.
// It must be added to the outcomes of the inputs since the last call before those are stored.
func (l *Ledger) Collect() Outcome {
	l.out = Outcome{}
	if l.allTouched {
		l.touchedCards, l.touchedEntries = l.cards, l.entries
	}
	for _, e := range l.touchedEntries {
		if e.IsGranted() {
			l.storeIfChanged(e)
			l.publishIfReady(e)
		}
	}
	for _, c := range l.touchedCards {
		if !reflect.DeepEqual(c.Card, l.storedCards[c.UUID]) {
			l.storedCards[c.UUID] = c.Clone()
			l.out.Changes.PutCard(l.storedCards[c.UUID])
		}
	}
	l.allTouched = false
	l.touchedCards = nil
	l.touchedEntries = nil
	return l.out
}

func (l *Ledger) storeIfChanged(e *entry) {
	if current := e.record(); !reflect.DeepEqual(&current, e.stored) {
		e.noteStored(&current)
		l.out.Changes.PutLease(e.ID, e.stored)
	}
}

func (e *entry) noteStored(stored *record.Lease) {
	if e.stored != nil && !reflect.DeepEqual(stored.Allocations, e.stored.Allocations) {
		e.published = false
	}
	e.stored = stored
}

func (l *Ledger) publishIfReady(e *entry) {
	if !e.published && e.Phase() == lease.Active && e.isReady() && l.host.Surveyed {
		e.published = true
		l.out.Published = append(l.out.Published, l.viewOf(e))
	}
}
