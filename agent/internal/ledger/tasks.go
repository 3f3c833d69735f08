package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// queueTasks puts the job's next task into the queue, and any that keep their seniority. It returns the new requests.
func (l *Ledger) queueTasks(j *jobEntry) []*request {
	if l.diskErr != nil || l.now.Before(j.pausedUntil) {
		return nil
	}
	// Two attempts of a task never run side by side.
	isReady := func(task record.Task) bool { return j.requests[task.ID] == nil && len(l.leasesOf(task)) == 0 }
	hasWaiter := slices.ContainsFunc(slices.Collect(maps.Values(j.requests)), func(r *request) bool { return r.phase != placed })
	var added []*request
	for j.Parallel == 0 || len(j.Running())+len(j.requests) < j.Parallel {
		task, found := j.Next(isReady)
		if !found || (hasWaiter && task.QueuedAt.IsZero()) {
			break
		}
		added = append(added, l.addTaskRequest(j, task))
		hasWaiter = true
	}
	return added
}

func (l *Ledger) addTaskRequest(j *jobEntry, task record.Task) *request {
	draft := j.Draft
	draft.Task = task.ID
	draft.Attempt = task.Attempts + 1
	draft.Holder = j.Supervisor
	draft.Terms.Restartable = j.Restartable
	if task.Spec != nil {
		draft.Spec = *task.Spec
	}
	r := l.addRequest(draft, j.Replicas, queued)
	r.job = j
	r.Wait = true
	r.Arrived = cmp.Or(task.QueuedAt, j.WaitingSince)
	if j.WaitFor > 0 {
		r.waitFor = l.now.Sub(r.Arrived) + j.WaitFor
	}
	l.addLeases(r, nil)
	j.requests[task.ID] = r
	return r
}

// awaitsLastAttempt reports whether the request is for a task that is still running, or whose old leases are still ending.
func (l *Ledger) awaitsLastAttempt(r *request) bool {
	if r.job == nil {
		return false
	}
	_, index := record.SplitTaskID(r.ID)
	task := r.job.Task(index)
	return task.State == record.TaskRunning || len(l.leasesOf(task)) > 0
}

// leasesOf returns those leases of the task's latest attempt that are not over.
func (l *Ledger) leasesOf(task record.Task) []*entry {
	var entries []*entry
	for _, id := range task.Leases {
		if e := l.byID[id]; e != nil {
			entries = append(entries, e)
		}
	}
	return entries
}

func (l *Ledger) endLeasesOf(task record.Task, reason record.EndReason, detail string) {
	for _, e := range l.leasesOf(task) {
		if e.IsLive() {
			l.end(e, reason, detail)
		}
	}
}

// taskOf returns the task whose latest attempt the lease is for, or no job.
func (l *Ledger) taskOf(e *entry) (*jobEntry, record.Task) {
	id, index := record.SplitTaskID(e.Task)
	if j := l.jobs[id]; j != nil && j.Has(index) && slices.Contains(j.Task(index).Leases, e.ID) {
		return j, j.Task(index)
	}
	return nil, record.Task{}
}

func (l *Ledger) editTask(j *jobEntry, task record.Task) {
	l.editJob(j, job.Edit{Tasks: []record.Task{task}})
}

func (l *Ledger) grantTask(r *request) {
	j := r.job
	_, index := record.SplitTaskID(r.ID)
	stored := j.Job.Job
	l.editJob(j, job.Edit{Job: &stored, Tasks: []record.Task{job.Granted(j.Task(index), r.leaseIDs(), r.Arrived)}})
}

// followTask keeps a running task and its leases in step: it has started when one is attached, and they all end together.
func (l *Ledger) followTask(e *entry) {
	j, task := l.taskOf(e)
	if j == nil || task.State != record.TaskRunning {
		return
	}
	if e.Holder.Attached && task.Started.IsZero() {
		task.Started = l.now
		task.Attempts = e.Attempt
		l.editTask(j, task)
	}
	if why := l.interruption(j, e); why.Reason != "" && task.Interrupted.Reason == "" {
		task.Interrupted = why
		l.editTask(j, task)
	}
	if why := task.Interrupted; why.Reason != "" {
		l.endLeasesOf(task, why.Reason, why.Detail)
	}
}

// interruption returns why the command on a task's lease cannot come to its own end, if there is a reason.
// A failed card is one even if the command has exited, since it may have met the failure before the daemon did.
func (l *Ledger) interruption(j *jobEntry, e *entry) record.End {
	if e.IsEnding() && e.End.Reason != record.Finished {
		return e.End
	}
	for _, a := range e.allocations {
		if failure := a.Failure(); failure != "" && j.Restartable && !e.IsInPause() {
			return record.End{Reason: record.CardFailed, Detail: failure, At: l.now}
		}
	}
	return record.End{}
}

// handleUnstarted deals with the tasks that have lost a lease before their command was started.
func (l *Ledger) handleUnstarted(j *jobEntry) {
	for _, index := range j.Running() {
		task := j.Task(index)
		if !task.Started.IsZero() {
			continue
		}
		if leases := l.leasesOf(task); len(leases) < len(task.Leases) || slices.ContainsFunc(leases, (*entry).IsEnding) {
			l.endLeasesOf(task, record.Abandoned, "its task has lost another lease before it was started")
			l.editTask(j, job.NotStarted(task, l.now))
			j.pausedUntil = l.now.Add(time.Second)
		}
	}
}

// notePeak puts into a task's record what must outlast its lease.
func (l *Ledger) notePeak(e *entry) {
	j, task := l.taskOf(e)
	if j == nil {
		return
	}
	if current := withUsage(task, e); current.Sizing != task.Sizing || current.Detail != task.Detail {
		l.editTask(j, current)
	}
}

// withUsage returns the task with what its leases know of it.
func withUsage(task record.Task, leases ...*entry) record.Task {
	for _, e := range leases {
		if sizing := e.sizing(); sizing.PeakMiB >= task.PeakMiB {
			task.PeakMiB = sizing.PeakMiB
			task.Sizing = sizing
		}
		if task.State == record.TaskRunning {
			task.Detail = cmp.Or(e.Note, task.Detail)
		}
	}
	return task
}

func (l *Ledger) emitTasksEnded(j *jobEntry, id string, count int, state record.TaskState, why string) {
	message := fmt.Sprintf("%s: %s", state, why)
	if count > 1 {
		message = fmt.Sprintf("%d tasks %s", count, message)
	}
	event := j.event(record.EventTaskEnded, id, message)
	event.Reason = string(state)
	l.emit(event)
}

// emitExit tells what has become of a task whose command has exited.
func (l *Ledger) emitExit(j *jobEntry, task record.Task, status int) {
	event := j.event(record.EventTaskEnded, task.ID, fmt.Sprintf("%s with exit status %d", task.State, status))
	event.Reason = string(task.State)
	if task.State == record.TaskQueued {
		event.Kind = record.EventRequeued
		event.Message = "it is queued again, with its seniority"
		event.Reason = string(task.Interrupted.Reason)
	}
	if task.Detail != "" {
		event.Message += ": " + task.Detail
	}
	if larger := task.Sizing.Larger; task.State == record.TaskFailed && larger != "" {
		event.Message += "; its memory was full, so try " + larger
	}
	event.Lease = task.Leases[0]
	event.ExitStatus = &status
	l.emit(event)
}
