package job

import (
	"cmp"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// LeasesOf returns those leases of the task's latest attempt that are not over.
func LeasesOf(s *live.State, task record.Task) []*live.Entry {
	var entries []*live.Entry
	for _, id := range task.Leases {
		if e := s.Leases.Find(id); e != nil {
			entries = append(entries, e)
		}
	}
	return entries
}

func endLeasesOf(s *live.State, task record.Task, reason record.EndReason, detail string) {
	for _, e := range LeasesOf(s, task) {
		if e.IsLive() {
			s.End(e, reason, detail)
		}
	}
}

// taskOf returns the task whose latest attempt the lease is for, or no job.
func (b *Book) taskOf(e *live.Entry) (*Job, record.Task) {
	id, index := record.SplitTaskID(e.Task)
	if j := b.jobs[id]; j != nil && j.Has(index) && slices.Contains(j.Task(index).Leases, e.ID) {
		return j, j.Task(index)
	}
	return nil, record.Task{}
}

// NoteAttached counts a task as started once a process has attached to one of its leases.
func (b *Book) NoteAttached(s *live.State, e *live.Entry) {
	if j, task := b.taskOf(e); j != nil && task.State == record.TaskRunning && task.Started.IsZero() && e.Holder.Attached {
		task.Started, task.Attempts = s.Now, e.Attempt
		b.editTask(task)
	}
}

// Follow keeps a task and one of its leases in step: what ends or empties the lease interrupts the task, and its leases all end together.
func (b *Book) Follow(s *live.State, e *live.Entry) {
	j, task := b.taskOf(e)
	// A repair of the state can leave a lease whose task is unknown.
	isTaskOver := j == nil || task.State.IsFinished()
	// Only a task that runs by itself can be stopped and started again on the same lease.
	e.Terms.Restartable = !isTaskOver && j.Restartable && j.Replicas == 1
	if e.Placing.Restarts && isTaskOver && e.IsLive() {
		s.End(e, record.Cancelled, "its task is "+string(cmp.Or(task.State, record.TaskLost)))
	}
	if task.State != record.TaskRunning {
		return
	}
	// An end outweighs a restart that was under way.
	why := interruption(s, j, e)
	if why.Reason != "" && (task.Interrupted.Reason == "" || (task.Interrupted.Reason.KeepsLease() && !why.Reason.AllowsRestart())) {
		task.Interrupted = why
		b.editTask(task)
	}
	if why := task.Interrupted; why.Reason != "" && !e.Placing.Restarts {
		endLeasesOf(s, task, why.Reason, why.Detail)
	}
}

// interruption returns why the command on a task's lease cannot come to its own end, if there is a reason.
// A failed card is one even if the command has exited, since it may have met the failure before the daemon did.
func interruption(s *live.State, j *Job, e *live.Entry) record.End {
	switch {
	case e.IsEnding() && e.End.Reason != record.Finished:
		return e.End
	case e.Placing.Restarts:
		return e.Placing.End()
	case !j.Restartable || e.IsInPause():
		return record.End{}
	}
	for _, a := range e.Allocations {
		if failure := a.Failure(); failure != "" {
			return record.End{Reason: record.CardFailed, Detail: failure, At: s.Now}
		}
	}
	return record.End{}
}

// MayRestart reports whether the last attempt of the lease's task has been reported, and the task waits for the next.
func (b *Book) MayRestart(e *live.Entry) bool {
	j, task := b.taskOf(e)
	return j != nil && task.State == record.TaskQueued
}

// Restart has the lease's task started again on it.
func (b *Book) Restart(s *live.State, e *live.Entry) {
	j, task := b.taskOf(e)
	e.Restart(s.Now, j.Supervisor, task.Attempts+1)
	b.editTask(Granted(task, task.Leases, task.QueuedAt))
}

// NoteResized gives a task's later attempts the share that its lease has now.
func (b *Book) NoteResized(e *live.Entry) {
	if j, task := b.taskOf(e); j != nil {
		task.Spec, task.Given = new(e.Spec), record.Given{Share: e.Spec.Share.String(), Why: "it was resized"}
		b.editTask(task)
	}
}

// NotePeak puts into a task's record what must outlast its lease.
func (b *Book) NotePeak(e *live.Entry) {
	j, task := b.taskOf(e)
	if j == nil || task.OutOfMemory {
		return
	}
	if current := WithUsage(task, e); current.Sizing != task.Sizing || current.Detail != task.Detail {
		b.editTask(current)
	}
}

// WithUsage returns the task with what its leases know of it.
func WithUsage(task record.Task, leases ...*live.Entry) record.Task {
	for _, e := range leases {
		if sizing := e.Sizing(); sizing.PeakMiB >= task.PeakMiB {
			sizing.HadMiB = cmp.Or(sizing.HadMiB, task.Sizing.HadMiB)
			task.PeakMiB, task.Sizing = sizing.PeakMiB, sizing
		}
		if task.State == record.TaskRunning {
			task.Detail = cmp.Or(e.Note, task.Detail)
		}
	}
	return task
}

// Start is a task whose command is to be started, once on each of its leases.
type Start struct {
	Task   string
	Token  string
	Leases []string
}

// TasksToStart returns the tasks that the job's supervisor should start, apart from those whose token it knows.
// It is done when the caller supervises the job no longer.
func (b *Book) TasksToStart(s *live.State, caller policy.Caller, id string, known []string) (starts []Start, done bool) {
	if s.DiskErr != nil {
		return nil, false // a crash could undo what the supervisor would be told
	}
	j := b.supervisedBy(s, caller, id)
	if j == nil {
		return nil, true
	}
	for _, index := range j.Running() {
		task := j.Task(index)
		if !task.Started.IsZero() || task.Interrupted.Reason != "" || slices.Contains(known, task.Token) {
			continue
		}
		leases := LeasesOf(s, task)
		if len(leases) == len(task.Leases) && !slices.ContainsFunc(leases, func(e *live.Entry) bool { return e.State() != lease.StateActive }) {
			starts = append(starts, Start{Task: task.ID, Token: task.Token, Leases: task.Leases})
		}
	}
	return starts, false
}
