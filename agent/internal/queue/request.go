package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// Request is for room: for leases that have not been granted yet, or for one that is to have other room. Its Purpose says which.
type Request struct {
	policy.Waiter
	Leases  []*live.Entry // none for a dry run
	WaitFor time.Duration // 0 means for as long as it takes
	// IsPatient says that it is known to fit the host, so it waits out a card or a rule that says otherwise for now.
	IsPatient bool

	sponsor Sponsor
	phase   phase
	tickets []live.Ticket

	stored       *record.Waiter // nil if it is not kept on disk
	clientIsGone bool           // it is from before a reboot

	arrival     uint64    // the number of the input that brought it
	position    int       // in the queue, from 1; 0 until it has been queued
	waitingFor  string    // in words
	activeSince time.Time // when it last began to seek room from outside the queue
	placedAt    time.Time
	rounds      rounds
}

// Sponsor is the part of the core that has made a request, and is told what becomes of it.
type Sponsor interface {
	// Placed says that the request has room, and that its devices are being made.
	Placed(*live.State, *Request)
	// Ready says that its leases have been let in, and granted if they are new. The request has left the queue.
	Ready(*live.State, *Request)
	// Refused says that it has left the queue with nothing.
	Refused(*live.State, *Request, *refusal.Error)
}

// phase is where a request is on its way to an answer.
type phase string

const (
	seeking  phase = "seeking"  // it is decided on in every pass, and should not take long
	queued   phase = "queued"   // it waits for room, or for a cap to allow it
	booked   phase = "booked"   // it has room kept for it, and waits for its time
	promised phase = "promised" // room that is being freed is set aside for it
	placed   phase = "placed"   // it has room, and its devices are being made
	answered phase = "answered"
)

// transitions lists the other phases that each phase can lead to.
var transitions = map[phase][]phase{
	seeking:  {queued, booked, promised, placed, answered},
	booked:   {queued, answered},
	queued:   {promised, placed, answered},
	promised: {seeking, queued, placed, answered},
	placed:   {seeking, answered},
}

// become moves the request to a phase. As for a lease, a move that the table lacks is a bug.
func (r *Request) become(next phase) {
	if next != r.phase && !slices.Contains(transitions[r.phase], next) {
		panic(fmt.Sprintf("a request cannot go from %s to %s", r.phase, next))
	}
	r.phase = next
}

// IsPlaced reports whether the request has room, and its devices are being made.
func (r *Request) IsPlaced() bool { return r.phase == placed }

// IsWaiting reports whether the request should have room now, and has none.
func (r *Request) IsWaiting() bool { return r.phase != placed && r.phase != booked }

// Position returns the request's place in the queue, from 1, or 0.
func (r *Request) Position() int { return r.position }

// WaitingFor says in words what is in the request's way, or returns "".
func (r *Request) WaitingFor() string { return r.waitingFor }

// LeaseIDs returns the ids of the request's leases.
func (r *Request) LeaseIDs() []string {
	var ids []string
	for _, e := range r.Leases {
		ids = append(ids, e.ID)
	}
	return ids
}

func (r *Request) mayQueue() bool { return r.Wait && !r.DryRun }

// isNeverRefused reports whether the request is tried again whatever stands in its way.
func (r *Request) isNeverRefused() bool { return r.IsBooked() || r.Purpose == record.ForRestore }

// canOutwait reports whether the request waits for an obstacle of that kind to pass. One that has waited does not lose its place to a single failure.
func (r *Request) canOutwait(reason refusal.Reason) bool {
	return reason.MayPass() || r.IsPatient || (reason == refusal.Hardware && r.phase == queued)
}
