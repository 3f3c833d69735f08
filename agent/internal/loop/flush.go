package loop

import (
	"fmt"
	"log/slog"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/cdi"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// flush stores what was decided, and only then acts on it. Changes that the disk refuses are tried again with the next ones.
func (l *Loop) flush() {
	outcome := l.pending
	l.pending = ledger.Outcome{}
	l.config.Store(l.ledger.Config())
	if !outcome.Changes.Empty() {
		l.commit(outcome.Changes)
	}
	for _, bug := range outcome.Bugs {
		slog.Error("a plan failed its check, and was dropped", "error", bug)
	}
	for _, next := range outcome.Orders {
		l.dispatch(next)
	}
	for _, event := range outcome.Events {
		l.Events.publish(event)
	}
	for _, signal := range outcome.Signals {
		go l.host.Send(signal)
	}
	l.publish(outcome.Published)
	for _, id := range outcome.Withdrawn {
		if err := l.devices.Withdraw(id); err != nil {
			slog.Warn("a CDI spec was not updated", "error", err)
		}
	}
	for _, reply := range outcome.Replies {
		l.answer(reply)
	}
	for _, read := range l.reads {
		read()
	}
	l.reads = nil
	if l.ledger.AnyBound() && len(l.bound) == 0 {
		l.bound <- struct{}{}
	}
}

func (l *Loop) commit(changes record.Changes) {
	err := l.store.Commit(changes)
	if (err == nil) != (l.diskErr == nil) {
		slog.Warn("the state file's health changed", "writable", err == nil, "error", err)
		l.apply(ledger.Storage{Err: err})
	}
	l.diskErr = err
	if err != nil {
		changes.Add(l.pending.Changes)
		l.pending.Changes = changes
	}
}

func (l *Loop) dispatch(next ledger.CardOrder) {
	kind := next.Order.Kind()
	// While the intent is not on disk, the shape of the hardware must not change.
	if l.diskErr != nil && kind != order.KindPoll && kind != order.KindAdmit {
		l.apply(ledger.Result{Card: next.Card, Err: fmt.Errorf("cannot write the state: %w; %w", l.diskErr, gpu.ErrNotCreated)})
		return
	}
	l.orders[next.Card] <- next.Order
}

func (l *Loop) answer(reply ledger.Reply) {
	for _, lease := range reply.Leases {
		if _, unsaved := l.pending.Changes.Leases[lease.ID]; unsaved && l.diskErr != nil {
			reply = ledger.Reply{Ticket: reply.Ticket, Refusal: refusal.CannotStore(l.diskErr)}
			l.apply(ledger.Abandon{Ticket: reply.Ticket})
			break
		}
	}
	if caller, waiting := l.callers[reply.Ticket]; waiting {
		caller <- reply
		delete(l.callers, reply.Ticket)
	}
}

func (l *Loop) publish(leases []ledger.LeaseView) {
	for _, lease := range leases {
		device := cdi.Device{Lease: lease.ID, UID: lease.Owner.UID, DriverVersion: l.ledger.DriverVersion(), Nodes: lease.Nodes(), Env: lease.Environment()}
		if err := l.devices.Publish(device); err != nil {
			slog.Warn("containers cannot use the lease", "lease", lease.ID, "error", err)
		}
	}
}
