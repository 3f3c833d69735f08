package ledger

import (
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// advanceLease moves a granted lease on through its life.
func (l *Ledger) advanceLease(e *entry) {
	warnBefore := l.config.Policy.ExpiryWarning.Duration
	if e.IsLive() && e.IsBound() && e.Holder.Boot != l.boot {
		l.end(e, record.Finished, "its command ended with a reboot")
	}
	if e.IsLive() && !l.awaitsFirstPoll(e) {
		l.carryOut(e, e.CheckExpiry(l.now, warnBefore, e.hasProcesses()))
	}
	if e.IsLive() {
		l.measure(e)
		active := e.anyAllocation(func(a *card.Allocation) bool { return !a.IsIdle(l.now) })
		l.carryOut(e, e.CheckIdle(l.now, warnBefore, active))
	}
	l.answerAttach(e)
	if e.IsLive() {
		l.restore(e)
	} else {
		l.windDown(e)
	}
}

func (l *Ledger) carryOut(e *entry, due lease.Due) {
	if due.Warning != "" {
		l.emit(e.event(due.Warning, due.Message))
	}
	if due.End != "" {
		l.end(e, due.End, due.Message)
	}
}

func (l *Ledger) measure(e *entry) {
	var usage lease.Usage
	for _, a := range e.allocations {
		activity, _ := a.Activity(l.now)
		usage.Add(gpu.MemoryOf(a.Processes), a.MemoryMiB, activity)
	}
	e.Measure(l.now, usage)
}

// end begins the end of a live lease.
func (l *Ledger) end(e *entry, reason record.EndReason, detail string) {
	e.BeginEnding(record.End{Reason: reason, Detail: detail, At: l.now})
	e.endSeq = l.seq
	l.roomChanged = true
	l.out.Withdrawn = append(l.out.Withdrawn, e.ID)
	ending := e.event(record.EventEnding, detail)
	ending.Reason = string(reason)
	l.emit(ending)
}

// windDown stops the processes of an ending lease, and frees its room once a poll has found none left.
func (l *Ledger) windDown(e *entry) {
	var running []gpu.Process
	polled := l.host.Surveyed
	allCardsAnswer := true
	for _, a := range e.allocations {
		running = append(running, a.Processes...)
		switch {
		case a.On == nil:
		case a.On.Answers():
			a.On.PollAfter(e.endSeq)
			polled = polled && a.On.IsPolledAfter(e.endSeq)
		default:
			allCardsAnswer = false
		}
	}
	// Only a poll shows which members have a GPU context, and an MPS client must not be signalled as a plain process.
	if polled {
		running = append(running, e.MembersToStop()...)
	}
	l.stopProcessesOf(e, running)
	// A card that cannot be polled never shows the processes gone. Any that outlive
	// the KILL turn up as unleased when the card is back, and that keeps their room.
	givenUp := !allCardsAnswer && l.now.Sub(e.End.At) >= l.config.Policy.GracePeriod.Duration+2*killInterval
	if polled && (len(running) == 0 || givenUp) {
		l.finishEnding(e)
	}
}

func (l *Ledger) stopProcessesOf(e *entry, processes []gpu.Process) {
	grace := l.config.Policy.GracePeriod
	for _, process := range processes {
		// Even with no grace period, the first signal is the polite one.
		first := l.stop(process, max(grace.Duration, time.Nanosecond), e.End.Reason.IsReclaim())
		if first && e.Phase() == lease.Ending {
			e.Become(lease.Stopping)
			l.emit(e.event(record.EventStopping, fmt.Sprintf("%s; its processes have %s to exit", e.End.Detail, grace)))
		}
	}
}

func (l *Ledger) finishEnding(e *entry) {
	const remembered = 256
	view := l.viewOf(e)
	view.State = lease.StateEnded
	l.ended = append(l.ended[max(0, len(l.ended)+1-remembered):], view)

	ended := e.event(record.EventEnded, e.End.Detail)
	ended.Reason = string(e.End.Reason)
	ended.Held = e.holding()
	l.emit(ended)

	for _, a := range e.allocations {
		// No other lease was let into the instance of such a lease.
		if e.Terms.Destroy && a.Instance != 0 {
			a.On.PlanDestroy(a.Instance)
		}
	}
	l.remove(e)
}
