package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// Finished jobs are kept for so long, and each user's latest only up to so many tasks. The history keeps how each task ended.
const (
	keepFinishedJobs = 30 * 24 * time.Hour
	maxFinishedTasks = 25_000
	minJobWeight     = 10 // a small job counts as so many tasks
)

// jobEntry is a job in the ledger. Only its next task is in the queue, so a long array costs the queue no more than one request.
type jobEntry struct {
	*job.Job
	requests    map[string]*request // by task
	pausedUntil time.Time           // after a task has lost its lease unstarted, which may happen again
}

func (l *Ledger) addJob(one *job.Job) *jobEntry {
	j := &jobEntry{Job: one, requests: map[string]*request{}}
	l.jobs[j.ID] = j
	return j
}

func (l *Ledger) loadJobs(jobs []record.Job, tasks []record.Task) {
	byJob := map[string][]record.Task{}
	for _, task := range tasks {
		id, _ := record.SplitTaskID(task.ID)
		byJob[id] = append(byJob[id], task)
	}
	for _, stored := range jobs {
		l.addJob(job.New(stored, byJob[stored.ID]))
	}
	l.openJobs = slices.DeleteFunc(l.allJobs(), func(j *jobEntry) bool { return !j.Finished.IsZero() })
}

// allJobs returns the jobs, oldest first.
func (l *Ledger) allJobs() []*jobEntry {
	return slices.SortedFunc(maps.Values(l.jobs), func(a, b *jobEntry) int { return cmp.Or(a.Submitted.Compare(b.Submitted), cmp.Compare(a.ID, b.ID)) })
}

// findTask returns the job that an id names, and the index of its task or job.All.
func (l *Ledger) findTask(id string) (*jobEntry, int, *refusal.Error) {
	jobID, index := record.SplitTaskID(id)
	switch j := l.jobs[jobID]; {
	case j == nil:
		return nil, 0, refusal.New(refusal.NotFound, "there is no job %q; `fracgpuctl jobs --all` lists them", id)
	case id == jobID:
		return j, job.All, nil
	case !j.Has(index):
		return nil, 0, refusal.New(refusal.NotFound, "job %s has no task %q; its tasks go from 0 to %d", jobID, id, j.Size()-1)
	default:
		return j, index, nil
	}
}

// editJob is the one place where a job changes.
func (l *Ledger) editJob(j *jobEntry, edit job.Edit) {
	j.Apply(edit)
	l.out.Changes.Add(edit.Changes())
	for _, id := range slices.Sorted(maps.Keys(j.requests)) {
		if _, index := record.SplitTaskID(id); j.StateOf(index).IsFinished() {
			l.cancelRequest(j.requests[id], record.End{Reason: record.Cancelled, Detail: j.Task(index).Detail, At: l.now})
		}
	}
}

func (j *jobEntry) event(kind record.EventKind, id, message string) record.Event {
	return record.Event{Kind: kind, Task: id, Owner: j.Draft.Owner, Message: message}
}

func (l *Ledger) endQueuedTasks(j *jobEntry, state record.TaskState, detail string) {
	if j.Queued() > 0 {
		l.emitTasksEnded(j, j.ID, j.Queued(), state, detail)
		l.editJob(j, j.EndQueued(job.All, state, detail, l.now))
	}
}

func (l *Ledger) loseJob(j *jobEntry, why string) {
	if unfinished := j.Queued() + len(j.Running()); unfinished > 0 {
		l.emitTasksEnded(j, j.ID, unfinished, record.TaskLost, why)
		l.editJob(j, j.Lose(why, l.now))
	}
}

// advanceJobs moves each unfinished job on.
func (l *Ledger) advanceJobs() {
	for _, j := range l.openJobs {
		if j.Supervisor.Boot != l.boot {
			l.loseJob(j, "its supervisor ended with a reboot, or with damage to the state")
		}
		l.handleUnstarted(j)
		if pending, failed := l.awaitedBy(j); failed != "" {
			l.endQueuedTasks(j, record.TaskCancelled, "it was to run after "+failed+", which has not succeeded")
		} else if pending == "" && len(l.queueTasks(j)) > 0 {
			l.roomChanged = true
		}
	}
}

// awaitedBy returns a job or task that the job is to run after and that has not finished, or one that has without success.
func (l *Ledger) awaitedBy(j *jobEntry) (pending, failed string) {
	for _, id := range j.After {
		earlier, index, forgotten := l.findTask(id)
		if forgotten != nil {
			continue
		}
		finished, succeeded := earlier.Outcome(index)
		if !finished {
			pending = id
		} else if !succeeded {
			return "", id
		}
	}
	return pending, ""
}

func (l *Ledger) closeFinishedJobs() {
	for _, j := range slices.Clone(l.openJobs) {
		if j.Queued()+len(j.Running()) > 0 {
			continue
		}
		closed := j.Job.Job
		closed.Finished = l.now
		closed.Supervisor = record.Holder{}
		l.editJob(j, job.Edit{Job: &closed})
		l.openJobs = slices.DeleteFunc(l.openJobs, func(other *jobEntry) bool { return other == j })
		l.forgetOldJobs()
	}
}

func (l *Ledger) forgetOldJobs() {
	finished := slices.DeleteFunc(slices.Collect(maps.Values(l.jobs)), func(j *jobEntry) bool { return j.Finished.IsZero() })
	slices.SortFunc(finished, func(a, b *jobEntry) int { return b.Finished.Compare(a.Finished) })
	tasks := map[int]int{}
	for _, j := range finished {
		tasks[j.Draft.Owner.UID] += max(j.Size(), minJobWeight)
		if tasks[j.Draft.Owner.UID] > maxFinishedTasks || l.now.Sub(j.Finished) > keepFinishedJobs {
			l.out.Changes.Add(j.Deletion())
			delete(l.jobs, j.ID)
		}
	}
}
