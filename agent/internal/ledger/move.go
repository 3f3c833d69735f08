package ledger

import (
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// mayMove reports whether the lease is movable and has no process, or has a restartable task that runs by itself on it.
func (l *Ledger) mayMove(e *entry) bool {
	if !e.Terms.Movable && !e.Terms.Restartable {
		return false
	}
	isSettled := e.Phase() == lease.Active && e.resizing == nil && !e.anyAllocation(func(a *card.Allocation) bool { return !a.IsHealthy() })
	if e.Terms.Restartable {
		return isSettled && l.restartableJob(e) != nil
	}
	return isSettled && !e.hasProcesses() && !e.HasMembers()
}

// restartableJob returns the job whose task could be stopped on the lease and started again on another, or nil.
func (l *Ledger) restartableJob(e *entry) *jobEntry {
	j, task := l.taskOf(e)
	if j == nil || !j.Restartable || j.Replicas > 1 || task.State != record.TaskRunning || task.Started.IsZero() || task.Interrupted.Reason != "" {
		return nil
	}
	return j
}

// awaitsPollToMove has the cards of the leases that are to move at once polled, since a process may have come since the last poll.
// It reports whether the request must wait for that.
func (l *Ledger) awaitsPollToMove(r *request, moves []policy.Move) bool {
	if l.now.Sub(r.movePoll.Now) > pollPatience {
		r.movePoll = l.moment()
	}
	waits := false
	for _, move := range moves {
		for _, a := range l.byID[move.Lease].allocations {
			if !move.Restarts && !a.On.IsPolledAfter(r.movePoll.Seq) {
				a.On.PollAfter(r.movePoll.Seq)
				l.awaitedPolls[a.On] = true
				waits = true
			}
		}
	}
	return waits
}

// makeMoves carries out moves for a user's request. Each lease has its new room before a task is signalled.
func (l *Ledger) makeMoves(moves []policy.Move, forWhom *record.Lease) *refusal.Error {
	var leaving, all place.Plan
	for _, move := range moves {
		if !move.Restarts {
			leaving = append(leaving, place.Vacate{Lease: move.Lease})
		}
		all = append(all, move.To...)
	}
	if refused := l.check(slices.Concat(leaving, all)); refused != nil {
		return refused
	}
	l.carryOutPlan(leaving, nil)
	why := "to make room for " + forWhom.Spec.Describe() + " for " + forWhom.Owner.Name
	for _, move := range moves {
		e := l.byID[move.Lease]
		if move.Restarts {
			successor := l.addSuccessor(e)
			l.place(successor, policy.Verdict{Plan: move.To})
			l.end(e, record.Moved, "moved "+why+"; it starts again on "+successor.entries[0].describeDevices())
			continue
		}
		l.carryOutPlan(move.To, []*entry{e})
		e.MovedAt = l.now
		e.Become(lease.Restoring)
		e.Note = "it was moved to " + e.describeDevices() + ", " + why + "; run `fracgpuctl env " + e.ID + "` again"
		l.emit(e.event(record.EventMoved, e.Note))
	}
	l.roomChanged = true
	return nil
}

// vacate takes a lease off its cards. It keeps its allocations, which now need new places.
func (l *Ledger) vacate(e *entry) {
	e.destroyAfterUse()
	for _, a := range e.allocations {
		a.Unplace()
	}
	e.Yields = time.Time{}
	e.LetIn = record.LetIn{}
	e.published = false
	l.out.Withdrawn = append(l.out.Withdrawn, e.ID)
}

// addSuccessor adds the request for the next attempt of a task whose lease is about to end for that.
func (l *Ledger) addSuccessor(e *entry) *request {
	j, task := l.taskOf(e)
	r := l.addTaskRequest(j, task)
	r.Succeeds = true
	r.entries[0].MovedAt = l.now
	return r
}

// MakeRoom moves leases so that a request would fit, and takes no lease.
type MakeRoom struct {
	Ticket Ticket
	policy.Request
}

// Rearrangement is what it takes for a request to fit. With neither moves nor leases in its way, it fits as things are.
type Rearrangement struct {
	Moves    []MoveView
	InTheWay []LeaseView // the fewest that would have to end, since moves cannot help
}

// MoveView is one move.
type MoveView struct {
	Lease    LeaseView // before it
	Restarts bool
	To       []int // the indexes of the cards
}

func (ask MakeRoom) apply(l *Ledger) {
	result, refused := ask.carryOut(l)
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ask.Ticket, Refusal: refused, Rearrangement: result})
}

func (ask MakeRoom) carryOut(l *Ledger) (result Rearrangement, refused *refusal.Error) {
	draft, refused := l.draft(ask.Request)
	switch {
	case refused != nil:
		return result, refused
	case l.diskErr != nil:
		return result, refusal.CannotStore(l.diskErr)
	case !l.config.Policy.MakeRoom && !ask.DryRun && !ask.Caller.IsAdmin(l.config):
		return result, ask.Caller.CheckAdmin(l.config, "move leases while policy.make_room is off")
	}
	w := l.newWaiter(draft, ask.Leases())
	p := l.passOutsideQueue()
	moves, inTheWay, refused := p.Rearrange(&w)
	for _, one := range inTheWay {
		result.InTheWay = append(result.InTheWay, l.viewOf(l.byID[one.ID]))
	}
	for _, move := range moves {
		view := MoveView{Lease: l.viewOf(l.byID[move.Lease]), Restarts: move.Restarts}
		for _, admit := range move.To.Admits() {
			view.To = append(view.To, l.byUUID[admit.Allocation.Card].Facts.Index)
		}
		result.Moves = append(result.Moves, view)
	}
	if len(moves) > 0 && !ask.DryRun {
		refused = l.makeMoves(moves, &draft)
	}
	return result, refused
}

// passOutsideQueue is for a decision that takes no turn in the queue, and so keeps out of all that is set aside for that.
func (l *Ledger) passOutsideQueue() *policy.Pass {
	p := policy.NewPass(l.snapshot())
	p.Respect(l.lastPass.Reservations())
	return p
}
