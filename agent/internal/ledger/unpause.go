package ledger

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

const (
	resumePause = 2 * time.Second // before room is sought again, or a restore is tried again
	maxSetbacks = 3
)

// Unpause brings a paused lease back onto its card. It is answered when its processes run again.
type Unpause struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
	Wait   bool // queue for room, also if the caller goes away
}

func (unpause Unpause) apply(l *Ledger) {
	e, refused := l.findLive(unpause.ID, unpause.Caller)
	switch {
	case refused != nil:
		l.refuse(unpause.Ticket, refused)
	case l.diskErr != nil:
		l.refuse(unpause.Ticket, refusal.CannotStore(l.diskErr))
	case !e.IsInPause():
		l.reply(unpause.Ticket, l.viewOf(e))
	case e.Phase() == lease.Pausing:
		l.refuse(unpause.Ticket, refusal.New(refusal.CardInUse, "lease %s is still being paused; try again when it is paused", e.ID))
	case e.Phase() == lease.Resuming:
		e.pausing.tickets = append(e.pausing.tickets, unpause.Ticket)
	default:
		unpause.seekRoom(l, e)
	}
}

func (unpause Unpause) seekRoom(l *Ledger, e *entry) {
	e.Pause.ComesBack = e.Pause.ComesBack || unpause.Wait
	r := e.pausing.request
	if r == nil {
		r = l.addResumeRequest(e, seeking)
	}
	if r.phase == queued && !unpause.Wait {
		l.refuse(unpause.Ticket, refusal.New(refusal.NoRoom, "lease %s is in the queue already, and goes on when its turn comes: %s", e.ID, r.waitingFor))
		return
	}
	r.Wait = r.Wait || unpause.Wait
	r.tickets = append(r.tickets, unpause.Ticket)
}

// seekRoomToResume puts a lease that comes back by itself into the queue, with the seniority of its age.
func (l *Ledger) seekRoomToResume(e *entry) {
	if e.Pause.ComesBack && e.pausing.request == nil && !l.now.Before(e.pausing.notBefore) {
		r := l.addResumeRequest(e, queued)
		r.Wait = true
		r.Arrived = e.Created
		l.roomChanged = true
	}
}

// addResumeRequest asks for room like that which the lease had. The request's own lease only stands in until that is ready.
func (l *Ledger) addResumeRequest(e *entry, phase requestPhase) *request {
	draft := record.Lease{Owner: e.Owner, Team: e.Team, Name: e.Name, Class: e.Class, Terms: e.Terms, Spec: e.Spec, Created: e.Pause.Why.At}
	if !e.Expires.IsZero() {
		draft.TTL = max(e.Expires.Sub(l.now), 1)
	}
	if len(e.Pause.Processes) > 0 {
		draft.Spec.GPU = e.Pause.From.Card
	}
	r := l.addRequest(draft, 1, phase)
	r.Placement = r.Placement.Only(e.Pause.From.Isolation)
	r.resumes = e
	l.addLeases(r, nil)
	e.pausing.request = r
	return r
}

// beginResume gives the paused lease the room that has been made ready for it.
func (l *Ledger) beginResume(r *request) {
	e, standIn := r.resumes, r.entries[0]
	e.allocations, standIn.allocations = standIn.allocations, nil
	a := e.allocations[0]
	a.Lease = e.Lease
	for _, process := range a.On.Unleased {
		a.PriorProcesses = append(a.PriorProcesses, process.ID)
	}
	e.Yields = standIn.Yields
	e.LetIn = standIn.LetIn
	e.Reach(record.Resuming)
	e.BeginHolding(l.now)
	tickets := r.tickets
	l.drop(r)
	e.pausing = pausing{tickets: tickets}
}

func (l *Ledger) advanceResuming(e *entry) {
	switch a := e.allocations[0]; {
	case e.pausing.isRunning:
	case len(e.Pause.Processes) == 0:
		l.noteResume(e, order.CheckpointResult{})
	case a.On == nil:
		l.noteResume(e, order.CheckpointResult{Problem: "its card is gone", Fatal: true})
	case a.IsHealthy() && a.IsReady() && !a.AwaitsWorker():
		l.orderCheckpoint(e)
	}
}

// noteResume takes the outcome of bringing a lease's processes back.
func (l *Ledger) noteResume(e *entry, result order.CheckpointResult) {
	if result.Problem == "" {
		l.finishResume(e)
		return
	}
	e.pausing.setbacks++
	e.pausing.notBefore = l.now.Add(resumePause)
	switch {
	case e.pausing.setbacks < maxSetbacks && !result.Fatal:
	case result.NotTried && e.Pause.Failure == "" && !e.hasProcesses():
		l.leaveCard(e)
		l.answerPause(e, refusal.New(refusal.NoRoom, "lease %s stays paused: %s", e.ID, result.Problem))
	default:
		l.end(e, record.PauseFailed, "its processes cannot be brought back to the card: "+result.Problem)
	}
}

func (l *Ledger) finishResume(e *entry) {
	pause := e.Pause
	e.EndPause()
	l.roomChanged = true
	switch {
	case pause.Failure == "":
		message := "it is back on " + e.describeDevices() + ", and goes on"
		l.emit(e.event(record.EventUnpaused, message))
		l.answerPause(e, nil)
	case pause.Why.Reason == "":
		l.emit(e.event(record.EventNotPaused, "it goes on, as it could not be paused: "+pause.Failure))
		l.answerPause(e, refusal.New(refusal.NotPaused, "lease %s goes on, as it could not be paused: %s", e.ID, pause.Failure))
	default:
		l.end(e, pause.Why.Reason, pause.Why.Detail+" (it is not paused: "+pause.Failure+")")
	}
}
