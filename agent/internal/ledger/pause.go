package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// pausing is what the ledger keeps of a pause beside its record.
type pausing struct {
	tickets   []Ticket // wait for the stage that is under way
	isRunning bool     // a Checkpoint has not been answered
	doneSeq   uint64   // when the processes were all paused; a later poll must show them gone
	notBefore time.Time
	setbacks  int      // of the present resume
	request   *request // for room to come back to
}

// Pause puts the GPU memory of a lease's processes into the host's, and frees its room. It is answered when that is done.
type Pause struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
}

// decide returns the lease, and the pause to begin unless it is in one.
func (pause Pause) decide(l *Ledger) (*entry, *record.Pause, *refusal.Error) {
	e, refused := l.findLive(pause.ID, pause.Caller)
	switch {
	case refused != nil:
		return nil, nil, refused
	case e.Phase() == lease.Pausing || e.Phase() == lease.Paused:
		return e, nil, nil
	case e.Phase() != lease.Active || e.resizing != nil:
		return nil, nil, refusal.New(refusal.CardInUse, "lease %s is being changed; try again when it is active", e.ID)
	}
	if why := cmp.Or(l.whyNotPausable(e), e.whyNotHeldBack()); why != "" {
		return nil, nil, refusal.New(refusal.Unsupported, "lease %s cannot be paused: %s", e.ID, why)
	}
	return e, new(l.newPause(e, record.End{Detail: "paused by " + pause.Caller.Name, At: l.now})), nil
}

func (pause Pause) propose(l *Ledger) record.Changes {
	e, begun, _ := pause.decide(l)
	if begun == nil {
		return record.Changes{}
	}
	return proposeLease(e, func(changed *record.Lease) { changed.Pause = *begun })
}

func (pause Pause) apply(l *Ledger) {
	e, begun, refused := pause.decide(l)
	switch {
	case refused != nil:
		l.refuse(pause.Ticket, refused)
	case e.Phase() == lease.Paused:
		l.reply(pause.Ticket, l.viewOf(e))
	default:
		if begun != nil {
			l.beginPause(e, *begun)
		}
		e.pausing.tickets = append(e.pausing.tickets, pause.Ticket)
	}
}

func (l *Ledger) newPause(e *entry, why record.End) record.Pause {
	pause := record.Pause{Stage: record.Pausing, Why: why, Boot: l.boot, From: e.allocations[0].Allocation, ComesBack: why.Reason == record.Preempted}
	for _, process := range e.processes() {
		pause.Processes = append(pause.Processes, record.PausedProcess{ID: process.ID, MemoryMiB: process.MemoryMiB})
	}
	return pause
}

func (l *Ledger) beginPause(e *entry, pause record.Pause) {
	e.BeginPause(pause, e.processes())
	e.pausing = pausing{}
	e.published = false
	l.out.Withdrawn = append(l.out.Withdrawn, e.ID)
	l.roomChanged = true
	message := fmt.Sprintf("%s; its %s on the card are being moved to the host's memory", pause.Why.Detail, share.FormatSize(gpu.MemoryOf(e.processes())))
	l.emit(e.event(record.EventPausing, message))
	l.tellOwner(e, e.processes(), message)
}

// advancePause orders the next step of a pause. Each is stored before it is ordered, so a new daemon goes on where the last one was.
func (l *Ledger) advancePause(e *entry) {
	if e.Pause.Boot != l.boot {
		e.Pause.Boot = l.boot
		e.Pause.Processes = nil
	}
	if !l.host.Surveyed || l.diskErr != nil {
		return
	}
	switch e.Phase() {
	case lease.Pausing:
		l.advancePausing(e)
	case lease.Resuming:
		l.advanceResuming(e)
	default:
		l.seekRoomToResume(e)
		l.carryOut(e, e.CheckPauseLimit(l.now, l.config.Policy.MaxPause.Duration, l.config.Policy.ExpiryWarning.Duration))
	}
}

func (l *Ledger) advancePausing(e *entry) {
	a := e.allocations[0]
	switch {
	case e.pausing.doneSeq == 0:
		l.orderCheckpoint(e)
		return
	case a.On != nil && a.On.Answers() && !a.On.IsPolledAfter(e.pausing.doneSeq):
		a.On.PollAfter(e.pausing.doneSeq)
		return
	}
	if why := cmp.Or(l.whyNotPausable(e), e.whyNotHeldBack()); why != "" {
		l.undoPause(e, why)
		return
	}
	// One that has come to the card meanwhile is paused too.
	for _, process := range l.newPause(e, e.Pause.Why).Processes {
		if !slices.ContainsFunc(e.Pause.Processes, func(known record.PausedProcess) bool { return known.ID == process.ID }) {
			e.Pause.Processes = append(slices.Clip(e.Pause.Processes), process)
			e.pausing.doneSeq = 0
		}
	}
	if e.pausing.doneSeq == 0 {
		l.orderCheckpoint(e)
		return
	}
	held := e.holding(l.now)
	l.leaveCard(e)
	l.emitWithHolding(e, e.event(record.EventPaused, e.detail()), held)
	l.answerPause(e, nil)
}

func (l *Ledger) leaveCard(e *entry) {
	e.dropAllocations()
	e.Reach(record.Paused)
	e.Borrowing = false
	l.roomChanged = true
}

func (l *Ledger) orderCheckpoint(e *entry) {
	if e.pausing.isRunning || l.now.Before(e.pausing.notBefore) {
		return
	}
	e.pausing.isRunning = true
	l.out.Checkpoints = append(l.out.Checkpoints, order.Checkpoint{
		Lease: e.ID, Resume: e.Phase() == lease.Resuming, Undo: e.Pause.Failure != "",
		Card: e.Pause.From.Card, Driver: l.host.DriverVersion, Cgroup: e.Holder.Cgroup, Processes: e.Pause.Processes,
	})
}

// Checkpointed brings the answer to a Checkpoint.
type Checkpointed order.CheckpointResult

func (result Checkpointed) apply(l *Ledger) {
	e := l.byID[result.Lease]
	if e == nil || !e.IsInPause() {
		return
	}
	e.pausing.isRunning = false
	switch {
	case e.Phase() == lease.Resuming:
		l.noteResume(e, order.CheckpointResult(result))
	case result.Problem == "":
		e.pausing.doneSeq = l.seq
	default:
		l.undoPause(e, result.Problem)
	}
}

// undoPause is for a lease that has kept its room, so that whatever has left the card can go back.
func (l *Ledger) undoPause(e *entry, why string) {
	e.Pause.Failure = why
	e.Reach(record.Resuming)
	l.roomChanged = true
}

func (l *Ledger) answerPause(e *entry, refused *refusal.Error) {
	for _, ticket := range e.pausing.tickets {
		if refused != nil {
			l.refuse(ticket, refused)
		} else {
			l.reply(ticket, l.viewOf(e))
		}
	}
	e.pausing.tickets = nil
}

// abortPause is for a lease that has begun to end.
func (l *Ledger) abortPause(e *entry) {
	l.answerPause(e, e.refuseAsEnding())
	if r := e.pausing.request; r != nil {
		l.refuseRequest(r, e.refuseAsEnding())
	}
}

func (e *entry) describePause() string {
	switch {
	case e.Phase() == lease.Pausing:
		return e.Pause.Why.Detail
	case e.Phase() == lease.Resuming:
		return "its memory is being moved back to the card"
	case e.Pause.ComesBack:
		return e.Pause.Why.Detail + "; it is paused, and goes on when there is room on its card"
	default:
		return fmt.Sprintf("%s; `fracgpuctl unpause %s` brings it back", e.Pause.Why.Detail, e.ID)
	}
}
