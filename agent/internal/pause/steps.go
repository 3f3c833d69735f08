// Package pause takes a lease's processes off their card, and brings them back once package placing has found room.
package pause

import (
	"cmp"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/proc"
)

const (
	// RetryPause is the time before room is sought again, or a restore is tried again.
	RetryPause  = 2 * time.Second
	maxSetbacks = 3
)

// Steps is how far the helper has come with each lease that is pausing or resuming.
type Steps map[string]*step

type step struct {
	isRunning bool   // a Checkpoint has not been answered
	doneSeq   uint64 // when the processes were all paused; a later poll must show them gone
	setbacks  int
}

// Advance orders the next step of a lease's pause. Each is stored before it is ordered, so a new daemon goes on where the last one was.
func (steps Steps) Advance(s *live.State, e *live.Entry) {
	if !e.IsInPause() {
		return
	}
	if e.Pause.Boot != s.Boot {
		e.Pause.Boot = s.Boot
		e.Pause.Processes = nil
	}
	if !e.IsPaused() && steps[e.ID] == nil {
		steps[e.ID] = &step{}
		e.AdoptPaused(e.Processes())
	}
	if !s.Cards.Surveyed || s.DiskErr != nil {
		return
	}
	switch {
	case e.Phase == lease.Pausing:
		steps.advancePausing(s, e)
	case e.Phase == lease.Resuming:
		steps.advanceResuming(s, e)
	case e.Phase == lease.Paused && e.Pause.ComesBack && !s.Now.Before(e.RestsUntil):
		seekRoom(s, e, e.Created)
	}
}

// Abort is for a lease that has begun to end.
func (steps Steps) Abort(s *live.State, e *live.Entry) {
	delete(steps, e.ID)
	s.AnswerCallers(e, live.PauseStep, e.RefuseAsEnding())
}

func (steps Steps) advancePausing(s *live.State, e *live.Entry) {
	a, under := e.Allocations[0], steps[e.ID]
	switch {
	case under.doneSeq == 0:
		under.order(s, e)
		return
	case a.On != nil && a.On.Answers() && !a.On.IsPolledAfter(under.doneSeq):
		a.On.PollAfter(under.doneSeq)
		return
	}
	if why := cmp.Or(whyNotPausable(s, e), whyCommandWouldEscape(e)); why != "" {
		undo(s, e, why)
		return
	}
	// One that has come to the card meanwhile is paused too.
	if addNewcomers(e) {
		e.AdoptPaused(e.Processes())
		under.doneSeq = 0
		under.order(s, e)
		return
	}
	held := e.Holding(s.Now)
	steps.leaveCard(s, e)
	s.EmitWithHolding(e, e.Event(record.EventPaused, e.DescribePause()), held)
	s.AnswerCallers(e, live.PauseStep, nil)
}

func (steps Steps) leaveCard(s *live.State, e *live.Entry) {
	delete(steps, e.ID)
	e.DropAllocations()
	e.Become(lease.Paused)
	e.Borrowing = false
	s.RoomChanged = true
}

func (under *step) order(s *live.State, e *live.Entry) {
	if under.isRunning || s.Now.Before(e.RestsUntil) {
		return
	}
	under.isRunning = true
	var awake proc.ID
	if !e.HolderIsCommand() {
		awake = e.Holder.ID
	}
	s.Out.Checkpoints = append(s.Out.Checkpoints, order.Checkpoint{
		Lease: e.ID, Resume: e.Phase == lease.Resuming, Undo: e.Pause.Failure != "",
		Card: e.Pause.From.Card, Driver: s.Cards.DriverVersion, Cgroup: e.Holder.Cgroup, Awake: awake, Processes: e.Pause.Processes,
	})
}

// Finish takes the helper's answer.
func (steps Steps) Finish(s *live.State, result order.CheckpointResult) {
	e, under := s.Leases.Find(result.Lease), steps[result.Lease]
	if under == nil || e == nil || !e.IsInPause() {
		return
	}
	under.isRunning = false
	switch {
	case e.Phase == lease.Resuming:
		steps.noteResume(s, e, result)
	case result.Problem == "":
		under.doneSeq = s.Seq
	case result.NotTried:
		e.Pause.Processes = nil // there is nothing to undo, and a process that is stopped could not be asked
		undo(s, e, result.Problem)
	default:
		undo(s, e, result.Problem)
	}
}

// undo is for a lease that has kept its room, so that whatever has left the card can go back.
func undo(s *live.State, e *live.Entry, why string) {
	e.Pause.Failure = why
	e.Become(lease.Resuming)
	s.RoomChanged = true
}

func (steps Steps) advanceResuming(s *live.State, e *live.Entry) {
	switch a, under := e.Allocations[0], steps[e.ID]; {
	case under.isRunning:
	case len(e.Pause.Processes) == 0:
		steps.noteResume(s, e, order.CheckpointResult{})
	case a.On == nil:
		steps.noteResume(s, e, order.CheckpointResult{Problem: "its card is gone", Fatal: true})
	case a.IsHealthy() && a.IsReady() && !a.AwaitsWorker():
		under.order(s, e)
	}
}

// noteResume takes the outcome of bringing a lease's processes back.
func (steps Steps) noteResume(s *live.State, e *live.Entry, result order.CheckpointResult) {
	if result.Problem == "" {
		delete(steps, e.ID)
		finishResume(s, e)
		return
	}
	steps[e.ID].setbacks++
	e.RestsUntil = s.Now.Add(RetryPause)
	switch {
	case steps[e.ID].setbacks < maxSetbacks && !result.Fatal:
	case result.NotTried && e.Pause.Failure == "" && !e.HasProcesses():
		steps.leaveCard(s, e)
		s.AnswerCallers(e, live.PauseStep, refusal.New(refusal.NoRoom, "lease %s stays paused: %s", e.ID, result.Problem))
	default:
		s.End(e, record.PauseFailed, "its processes cannot be brought back to the card: "+result.Problem)
	}
}

func finishResume(s *live.State, e *live.Entry) {
	pause := e.Pause
	e.EndPause()
	s.RoomChanged = true
	switch {
	case pause.Failure == "":
		message := "it is back on " + e.DescribeDevices() + ", and goes on"
		s.Emit(e.Event(record.EventUnpaused, message))
		s.AnswerCallers(e, live.PauseStep, nil)
	case pause.Why.Reason == "":
		s.Emit(e.Event(record.EventNotPaused, "it goes on, as it could not be paused: "+pause.Failure))
		s.AnswerCallers(e, live.PauseStep, refusal.New(refusal.NotPaused, "lease %s goes on, as it could not be paused: %s", e.ID, pause.Failure))
	default:
		s.End(e, pause.Why.Reason, pause.Why.Detail+" (it is not paused: "+pause.Failure+")")
	}
}
