package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// request is an Ask that has not been answered. It is not stored: after a restart its client asks again.
type request struct {
	policy.Waiter
	asked   policy.Request
	phase   requestPhase
	tickets []Ticket
	entries []*entry // none for a dry run

	arrival     uint64    // the ledger's seq when it came
	turn        float64   // its rank in the current pass
	position    int       // in the queue, from 1; 0 until it has been queued
	waitingFor  string    // in words
	activeSince time.Time // when it last began to seek room from outside the queue
	rounds      rounds
}

// requestPhase is where a request is on its way to an answer.
type requestPhase string

const (
	seeking  requestPhase = "seeking"  // it is decided on in every pass, and should not take long
	queued   requestPhase = "queued"   // it waits for room, or for a cap to allow it
	promised requestPhase = "promised" // room that is being freed is set aside for it
	placed   requestPhase = "placed"   // it has room, and its devices are being made
	answered requestPhase = "answered"
)

// requestTransitions lists the other phases that each phase can lead to.
var requestTransitions = map[requestPhase][]requestPhase{
	seeking:  {queued, promised, placed, answered},
	queued:   {promised, placed, answered},
	promised: {seeking, queued, placed, answered},
	placed:   {seeking, answered},
}

// become moves the request to a phase. As for a lease, a move that the table lacks is a bug.
func (r *request) become(next requestPhase) {
	if next != r.phase && !slices.Contains(requestTransitions[r.phase], next) {
		panic(fmt.Sprintf("a request cannot go from %s to %s", r.phase, next))
	}
	r.phase = next
}

// place gives the request the room that the plan has found for it.
func (l *Ledger) place(r *request, plan place.Plan) {
	if refused := l.commit(plan, r.entries); refused != nil {
		l.refuseRequest(r, refused)
		return
	}
	r.become(placed)
	r.rounds.placements++
	for _, e := range r.entries {
		e.Become(lease.Preparing)
	}
}

// unplace takes its room from a request whose devices cannot be made there. The next pass places it again.
func (l *Ledger) unplace(r *request) {
	r.become(seeking)
	l.roomChanged = true
	for _, e := range r.entries {
		e.dropAllocations()
		e.Become(lease.Queued)
	}
}

// grantIfReady answers a placed request whose devices are all ready, or unplaces it if one never will be.
func (l *Ledger) grantIfReady(r *request) {
	if slices.ContainsFunc(r.entries, func(e *entry) bool { return e.anyAllocation(hasLostItsRoom) }) {
		l.unplace(r)
		return
	}
	if slices.ContainsFunc(r.entries, func(e *entry) bool { return !e.isReady() }) {
		return
	}
	for _, e := range r.entries {
		l.grant(e)
	}
	for _, ticket := range r.tickets {
		l.reply(ticket, l.viewsOf(r.entries)...)
	}
	l.finish(r)
	// Waiters may preempt the lease now, and its replicas may be on other cards.
	if len(l.requests) > 0 || len(r.entries) > 1 {
		l.roomChanged = true
	}
}

func hasLostItsRoom(a *card.Allocation) bool {
	c := a.On
	if c == nil || c.UnhealthyReason() != "" || c.Drained {
		return true
	}
	return a.IsReady() && len(c.Unleased) > 0 && c.Snapshot().IsCrowdedOut(a.Allocation)
}

func (l *Ledger) grant(e *entry) {
	e.Grant(l.now)
	l.out.Granted = append(l.out.Granted, e.ID)
	for _, a := range e.allocations {
		for _, process := range a.On.Unleased {
			a.PriorProcesses = append(a.PriorProcesses, process.ID)
		}
	}
	if len(e.request.tickets) == 1 {
		e.toldTo = e.request.tickets[0]
	}
	granted := e.event(record.EventGranted, e.Spec.Share.Describe()+" on "+e.describeDevices())
	granted.Waited = l.now.Sub(e.request.Arrived)
	l.emit(granted)
}

func (l *Ledger) answerDryRun(r *request, plan place.Plan) {
	entries := make([]*entry, r.Placement.Replicas)
	for i := range entries {
		entries[i] = &entry{Lease: lease.NewPlanned(r.Draft, l.now)}
	}
	for _, admit := range plan.Admits() {
		a := entries[admit.Replica].addAllocation()
		a.Allocation = admit.Allocation.Allocation
		a.On = l.byUUID[a.Card] // for the view only; the card is not told
	}
	l.reply(r.tickets[0], l.viewsOf(entries)...)
	l.finish(r)
}

func (l *Ledger) refuseRequest(r *request, refused *refusal.Error) {
	for _, ticket := range r.tickets {
		l.refuse(ticket, refused)
	}
	if !r.asked.DryRun {
		l.emit(record.Event{Kind: record.EventRefused, Owner: r.asked.Caller.User, Message: refused.Message, Reason: string(refused.Reason)})
	}
	l.drop(r)
}

// drop ends a request that gets no leases.
func (l *Ledger) drop(r *request) {
	if r.phase == queued || r.phase == promised {
		l.roomChanged = true // room may have been set aside for it
	}
	for _, e := range r.entries {
		l.remove(e)
	}
	l.finish(r)
}

func (l *Ledger) finish(r *request) {
	r.become(answered)
	for _, e := range r.entries {
		e.request = nil
	}
	l.requests = slices.DeleteFunc(l.requests, func(other *request) bool { return other == r })
}
