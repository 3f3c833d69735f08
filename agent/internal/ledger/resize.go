package ledger

import (
	"cmp"
	"fmt"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Resize gives a lease another share, under the same id. It is answered when that has happened, or has been undone.
type Resize struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
	Share  share.Share
}

// resizing is a resize that is under way. The lease has its old spec, on disk too, until the cards have done their part.
type resizing struct {
	Resize
	spec     record.Spec
	seq      uint64
	byDriver bool                // the driver held the lease to its old size
	held     *record.Holding     // what the lease had
	oldRoom  []place.Reservation // of a lease that is cut anew, in case it must go back
}

// propose writes the record as it is, which shows that the disk will take the change.
func (resize Resize) propose(l *Ledger) record.Changes {
	e, refused := l.findLive(resize.ID, resize.Caller)
	if refused != nil {
		return record.Changes{}
	}
	return proposeLease(e, func(*record.Lease) {})
}

func (resize Resize) apply(l *Ledger) {
	if refused := resize.begin(l); refused != nil {
		l.refuse(resize.Ticket, refused)
	}
}

func (resize Resize) begin(l *Ledger) *refusal.Error {
	e, refused := l.findLive(resize.ID, resize.Caller)
	if refused != nil {
		return refused
	}
	if e.Phase() != lease.Active || e.resizing != nil || !e.isReady() {
		return refusal.New(refusal.CardInUse, "lease %s is %s, or is being resized already; try again when it is active", e.ID, e.State())
	}
	under := &resizing{Resize: resize, spec: e.Spec, seq: l.seq, held: e.holding(l.now)}
	under.spec.Share = resize.Share
	under.spec.Start = record.Start{} // it was a place for the old size
	switch isolation := e.allocations[0].Isolation; {
	case resize.Share == e.Spec.Share:
		l.reply(resize.Ticket, l.viewOf(e))
		return nil
	case isolation == record.Whole || resize.Share.Cards > 0:
		return refusal.New(refusal.Unsupported, "whole cards cannot be resized, and a part of a card cannot become one; take a new lease")
	case isolation == record.MIG:
		return l.beginCutAnew(e, under)
	case resize.Share.IsProfile() || len(e.allocations) > 1:
		return refusal.New(refusal.Unsupported, "lease %s is shared through %s, so only a single share of it can change, and to a size or a fraction", e.ID, isolation)
	default:
		return l.beginResizeInPlace(e, under)
	}
}

func (l *Ledger) beginResizeInPlace(e *entry, under *resizing) *refusal.Error {
	a := e.allocations[0]
	burst := under.spec.Burst
	if (burst.MemoryMiB > 0 && burst.MemoryMiB < under.Share.MemoryMiB) || (burst.Fraction > 0 && burst.Fraction < under.Share.Fraction) {
		under.spec.Burst = under.Share
	}
	resized, refused := l.passOutsideQueue().ResizeInPlace(e.ID, a.Allocation, under.spec)
	if refused = cmp.Or(refused, checkHoldsUse(e, resized)); refused != nil {
		return refused
	}
	under.byDriver = a.EnforcedBy == record.ByDriver
	a.Resizing = &resized
	e.resizing = under
	return nil
}

// checkHoldsUse refuses a size that is below what the lease's processes have, unless they may burst to that.
func checkHoldsUse(e *entry, size record.Allocation) *refusal.Error {
	if used := e.allocations[0].UsedMiB(); used > max(size.MemoryMiB, size.BurstMiB) {
		return refusal.New(refusal.CardInUse, "lease %s uses %s, so it cannot go down to %s; free some memory first", e.ID, share.FormatSize(used), share.FormatSize(size.MemoryMiB))
	}
	return nil
}

func (l *Ledger) beginCutAnew(e *entry, under *resizing) *refusal.Error {
	j := l.restartableJob(e)
	if j == nil && (e.hasProcesses() || e.HasMembers() || e.IsBound()) {
		return refusal.New(refusal.Unsupported, "lease %s is a MIG instance with a running process, and an instance can only be cut anew when it is empty\n"+
			"end its processes first; a --restartable job is restarted for this", e.ID)
	}
	plan, refused := l.passOutsideQueue().CutAnew(e.ID, under.spec)
	if refused != nil {
		return refused
	}
	if j != nil {
		l.restartResized(j, e, under)
		return nil
	}
	under.oldRoom = l.snapshotCards().RoomOf(e.ID)
	if refused := l.commit(append(place.Plan{place.Vacate{Lease: e.ID}}, plan...), []*entry{e}); refused != nil {
		return refused
	}
	e.Become(lease.Restoring)
	e.resizing = under
	return nil
}

// restartResized ends a task's lease, and has its next attempt take over the id with the new size. That answers the caller.
func (l *Ledger) restartResized(j *jobEntry, e *entry, under *resizing) {
	_, task := l.taskOf(e)
	task.Spec = &under.spec
	l.editJob(j, job.Edit{Tasks: []record.Task{task}})
	successor := l.addSuccessor(e)
	successor.Placement = successor.Placement.Only(record.MIG)
	successor.keepsID = e.ID
	successor.tickets = []Ticket{under.Ticket}
	l.end(e, record.Resized, fmt.Sprintf("resized to %s by %s, for which it starts again", under.spec.Describe(), under.Caller.Name))
}

// advanceResize finishes a resize once the cards have done their part, or undoes it.
func (l *Ledger) advanceResize(e *entry) {
	under := e.resizing
	if under == nil {
		return
	}
	switch refused := l.whyResizeFails(e); {
	case refused != nil:
		l.undoResize(e)
		l.refuse(under.Ticket, refused)
	case e.isReady() && !e.anyAllocation(func(a *card.Allocation) bool { return a.AwaitsWorker() || !a.IsClear() }):
		l.finishResize(e)
		l.reply(under.Ticket, l.viewOf(e))
	}
}

func (l *Ledger) whyResizeFails(e *entry) *refusal.Error {
	if e.IsEnding() {
		return e.refuseAsEnding()
	}
	under := e.resizing
	for _, a := range e.allocations {
		if !a.IsHealthy() || a.On.Snapshot().HasFailed(place.Request{FailuresSince: under.seq}) {
			return refusal.New(refusal.Hardware, "a card has failed while lease %s was being resized, so it keeps its size; see `fracgpuctl status`", e.ID)
		}
	}
	a := e.allocations[0]
	if a.Resizing == nil || a.AwaitsWorker() {
		return nil
	}
	if refused := checkHoldsUse(e, *a.Resizing); refused != nil {
		return refused
	}
	if under.byDriver && a.EnforcedBy != record.ByDriver && a.Lease.Holder.Cgroup != "" {
		return refusal.New(refusal.Hardware, "the driver has not taken the new limit of lease %s, so it keeps its size", e.ID)
	}
	return nil
}

func (l *Ledger) undoResize(e *entry) {
	wasCutAnew := e.resizing.oldRoom != nil
	e.resizing = nil
	e.allocations[0].Resizing = nil
	l.roomChanged = true
	if wasCutAnew && e.IsLive() {
		l.vacate(e) // it is then placed again by its spec, before any waiter
	}
}

func (l *Ledger) finishResize(e *entry) {
	under := e.resizing
	e.resizing = nil
	l.roomChanged = true
	message := fmt.Sprintf("resized from %s to %s by %s", e.Spec.Share.Describe(), under.Share.Describe(), under.Caller.Name)
	e.Spec = under.spec
	if a := e.allocations[0]; a.Resizing != nil {
		if a.Isolation == record.MPS && len(a.Processes) > 0 {
			message += fmt.Sprintf("; its running MPS clients keep their old limit of %s, and only new ones get the new", share.FormatSize(max(a.MemoryMiB, a.BurstMiB)))
		}
		a.TakeSize(*a.Resizing)
		a.Resizing = nil
	} else {
		e.Become(lease.Active)
		message += fmt.Sprintf("; it is now on %s, so run `fracgpuctl env %s` again", e.describeDevices(), e.ID)
	}
	e.Note = message
	l.emitWithHolding(e, e.event(record.EventResized, message), under.held)
}

// keptForResizes returns the room that leases which are being cut anew may have to go back to.
func (l *Ledger) keptForResizes() []place.Reservation {
	var room []place.Reservation
	for _, e := range l.entries {
		if e.resizing != nil {
			room = append(room, e.resizing.oldRoom...)
		}
	}
	return room
}
