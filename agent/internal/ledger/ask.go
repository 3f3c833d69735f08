package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// maxBacklog is how many leases one user may be waiting for.
const maxBacklog = 1024

// Ask requests one or more leases.
type Ask struct {
	Ticket Ticket
	policy.Request
}

func (ask Ask) apply(l *Ledger) {
	if earlier := l.byRequestID(ask.Caller.UID, ask.RequestID); len(earlier) > 0 && !ask.DryRun {
		l.answerRepeat(ask, earlier)
		return
	}
	if l.diskErr != nil {
		l.refuse(ask.Ticket, refusal.CannotStore(l.diskErr))
		return
	}
	r := &request{asked: ask.Request, tickets: []Ticket{ask.Ticket}, phase: seeking, arrival: l.seq}
	draft, refused := policy.Draft(l.config, ask.Request)
	if refused == nil {
		refused = l.checkBacklog(ask.Request)
	}
	if refused != nil {
		l.refuseRequest(r, refused)
		return
	}
	draft.Created = l.now
	if ask.Bound {
		draft.Holder.Boot = l.boot
	}
	r.Waiter = policy.Waiter{Draft: draft, Placement: policy.Placement(&draft), Arrived: l.now, Wait: ask.Wait, DryRun: ask.DryRun}
	r.Placement.Replicas = ask.Leases()
	r.Placement.FailuresSince = l.seq
	if !ask.DryRun {
		l.addLeases(r)
	}
	l.requests = append(l.requests, r)
}

func (l *Ledger) addLeases(r *request) {
	for range r.asked.Leases() {
		one := lease.New(r.Draft)
		one.ID = l.newID()
		one.Key = l.randomText(20)
		e := l.addEntry(one)
		e.request = r
		r.entries = append(r.entries, e)
	}
}

func (l *Ledger) checkBacklog(asked policy.Request) *refusal.Error {
	count := asked.Leases()
	for _, r := range l.requests {
		if r.asked.Caller.UID == asked.Caller.UID {
			count += r.Placement.Replicas
		}
	}
	if count > maxBacklog {
		return refusal.New(refusal.TooMany, "%s would be waiting for more than the limit of %d leases", asked.Caller.Name, maxBacklog)
	}
	return nil
}

// answerRepeat answers a request whose id stands for earlier leases.
func (l *Ledger) answerRepeat(ask Ask, earlier []*entry) {
	first := earlier[0]
	switch {
	case first.Spec != ask.Spec || len(earlier) != ask.Leases() || first.IsBound() != ask.Bound:
		l.refuse(ask.Ticket, refusal.New(refusal.Invalid, "request id %q already stands for lease %s, a different request (%s); use another id",
			ask.RequestID, first.ID, first.Spec.Share.Describe()))
	case first.IsBound() && first.Holder.ID != ask.Caller.Process && (first.Holder.Attached || !first.IsGranted()):
		l.refuse(ask.Ticket, refusal.New(refusal.Invalid, "request id %q stands for lease %s, which belongs to a command that is still running (pid %d); use another id",
			ask.RequestID, first.ID, first.Holder.PID))
	case first.IsGranted():
		for _, e := range earlier {
			e.toldTo = 0
		}
		l.reply(ask.Ticket, l.viewsOf(earlier)...)
	default:
		first.request.tickets = append(first.request.tickets, ask.Ticket)
	}
}

func (l *Ledger) byRequestID(uid int, requestID string) []*entry {
	if requestID == "" {
		return nil
	}
	return l.entriesWhere(func(e *entry) bool { return e.RequestID == requestID && e.Owner.UID == uid && !e.IsEnding() })
}

// Abandon says that a caller went away without its answer.
type Abandon struct{ Ticket Ticket }

func (gone Abandon) apply(l *Ledger) {
	for _, r := range l.requests {
		i := slices.Index(r.tickets, gone.Ticket)
		if i < 0 {
			continue
		}
		r.tickets = slices.Delete(r.tickets, i, i+1)
		if len(r.tickets) == 0 {
			l.drop(r)
		}
		return
	}
	for _, e := range l.entries {
		if e.toldTo == gone.Ticket && e.IsLive() {
			l.end(e, record.Abandoned, "its client went away before it got the answer")
		}
	}
}

// Revoke takes back a lease that has just been granted, and whose callers are told that it could not be.
type Revoke struct {
	ID  string
	Why string
}

func (revoke Revoke) apply(l *Ledger) {
	if e := l.byID[revoke.ID]; e != nil && e.IsLive() {
		l.end(e, record.Abandoned, "it was never handed out: "+revoke.Why)
	}
}
