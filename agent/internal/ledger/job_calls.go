package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// maxOpenJobs is how many unfinished jobs one user may have. Each has a supervisor with a connection.
const maxOpenJobs = 400

// Submit makes a job, whose supervisor is the caller. With Retry it takes up a job or a task again.
type Submit struct {
	Ticket Ticket
	policy.Request
	Job   record.Job // what the caller has chosen of it
	Retry string
}

// decide returns what the submission changes, and how many tasks it queues.
func (submit Submit) decide(l *Ledger) (edit job.Edit, count int, refused *refusal.Error) {
	supervisor := record.Holder{ID: submit.Caller.Process, Boot: l.boot}
	j := l.jobs[submit.Job.ID]
	if j != nil && j.Supervisor == supervisor {
		return job.Edit{}, 0, nil // the answer to this same call was lost
	}
	if submit.Retry != "" {
		edit, count, refused = submit.decideRetry(l)
	} else {
		edit, count, refused = submit.decideNew(l)
	}
	if refused != nil {
		return job.Edit{}, 0, refused
	}
	draft, refused := l.checkJob(submit.Request)
	if refused != nil {
		return job.Edit{}, 0, refused
	}
	if j == nil || !j.Finished.IsZero() {
		edit.Job.Draft = draft
		edit.Job.Replicas = submit.Leases()
		edit.Job.WaitFor = submit.WaitFor
		edit.Job.Supervisor = supervisor
		edit.Job.WaitingSince = l.now
		edit.Job.Finished = time.Time{}
	}
	return edit, count, nil
}

func (submit Submit) decideNew(l *Ledger) (job.Edit, int, *refusal.Error) {
	created := submit.Job
	if l.jobs[created.ID] != nil || l.byID[created.ID] != nil {
		return job.Edit{}, 0, refusal.New(refusal.Exists, "the id %s is taken; choose another", created.ID)
	}
	created.After = nil
	for _, text := range submit.Job.After {
		id, refused := l.FindJob(submit.Caller.UID, text)
		if refused == nil {
			_, _, refused = l.findTask(id)
		}
		if refused != nil {
			return job.Edit{}, 0, refusal.New(refusal.Invalid, "--after: %s", refused.Message)
		}
		created.After = append(created.After, id)
	}
	created.Submitted = l.now
	created.RestState = record.TaskQueued
	return job.Edit{Job: &created}, created.Size(), nil
}

func (submit Submit) decideRetry(l *Ledger) (job.Edit, int, *refusal.Error) {
	j, index, refused := l.findTask(submit.Retry)
	if refused != nil {
		return job.Edit{}, 0, refused
	}
	if owner := j.Draft.Owner; owner.UID != submit.Caller.UID {
		return job.Edit{}, 0, refusal.New(refusal.NotOwner, "job %s belongs to %s, who alone has its command", j.ID, owner.Name)
	}
	edit, count := j.Retry(index)
	if count == 0 {
		return job.Edit{}, 0, refusal.New(refusal.NothingToRetry, "%s has nothing to retry: no task of it has failed, been cancelled or been lost", submit.Retry)
	}
	return edit, count, nil
}

// checkJob returns the draft of a job's leases, if they can ever be granted.
func (l *Ledger) checkJob(asked policy.Request) (record.Lease, *refusal.Error) {
	open := 0
	for _, j := range l.openJobs {
		if j.Draft.Owner.UID == asked.Caller.UID {
			open++
		}
	}
	if open >= maxOpenJobs {
		return record.Lease{}, refusal.New(refusal.TooMany, "%s has the limit of %d unfinished jobs; submit many as one --array", asked.Caller.Name, maxOpenJobs)
	}
	draft, refused := l.draft(asked)
	if refused != nil {
		return draft, refused
	}
	draft.Holder = record.Holder{}
	draft.RequestID = ""
	w := l.newWaiter(draft, asked.Leases())
	return draft, policy.NewPass(l.snapshot()).CheckPossible(&w)
}

func (submit Submit) propose(l *Ledger) record.Changes {
	edit, _, _ := submit.decide(l)
	return edit.Changes()
}

func (submit Submit) apply(l *Ledger) {
	edit, count, refused := submit.decide(l)
	if refused != nil {
		l.refuse(submit.Ticket, refused)
		l.emit(refusalEvent(submit.Caller.User, refused))
		return
	}
	l.reply(submit.Ticket)
	if edit.Job == nil {
		return
	}
	j := l.jobs[edit.Job.ID]
	if j == nil {
		j = l.addJob(job.New(*edit.Job, nil))
	}
	l.editJob(j, edit)
	if !slices.Contains(l.openJobs, j) {
		l.openJobs = append(l.openJobs, j)
	}
	for _, task := range edit.Tasks {
		l.endLeasesOf(task, record.Cancelled, "its task was lost, and is retried by "+submit.Caller.Name)
	}
	message := fmt.Sprintf("%d x %s", count, j.Draft.Spec.Describe())
	if submit.Retry != "" {
		message += ", as a retry"
	}
	l.emit(j.event(record.EventSubmitted, j.ID, message))
}

// CancelJob cancels a job or one task. Cancelling what has finished is no error.
type CancelJob struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
}

func (cancel CancelJob) decide(l *Ledger) (*jobEntry, int, *refusal.Error) {
	j, index, refused := l.findTask(cancel.ID)
	if refused == nil && j.Draft.Owner.UID != cancel.Caller.UID && !cancel.Caller.IsAdmin(l.config) {
		refused = refusal.New(refusal.NotOwner, "job %s belongs to %s; only its owner, root or group %s may cancel it", j.ID, j.Draft.Owner.Name, l.config.Access.AdminGroup)
	}
	return j, index, refused
}

func (cancel CancelJob) propose(l *Ledger) record.Changes {
	j, index, refused := cancel.decide(l)
	if refused != nil {
		return record.Changes{}
	}
	return j.Cancel(index, cancelledBy(cancel.Caller, l.now)).Changes()
}

func (cancel CancelJob) apply(l *Ledger) {
	j, index, refused := cancel.decide(l)
	if refused != nil {
		l.refuse(cancel.Ticket, refused)
		return
	}
	end := cancelledBy(cancel.Caller, l.now)
	queuedBefore := j.Queued()
	l.editJob(j, j.Cancel(index, end))
	if count := queuedBefore - j.Queued(); count > 0 {
		l.emitTasksEnded(j, cancel.ID, count, record.TaskCancelled, end.Detail)
	}
	// This reaches the command of a lost task too, which may still be running.
	for _, e := range l.entries {
		if id, itsIndex := record.SplitTaskID(e.Task); id == j.ID && (index == job.All || index == itsIndex) && e.IsLive() {
			l.end(e, end.Reason, end.Detail)
		}
	}
	l.reply(cancel.Ticket)
}

// Exits says, by its token, with which status each of some tasks' commands has exited. Saying it again is no error.
type Exits struct {
	Ticket   Ticket
	Caller   policy.Caller
	Job      string
	Statuses map[string]int
}

func (exits Exits) decide(l *Ledger) (*jobEntry, job.Edit) {
	var edit job.Edit
	j := l.supervisedBy(exits.Caller, exits.Job)
	if j == nil {
		return nil, edit
	}
	for _, index := range j.Running() {
		task := j.Task(index)
		if status, exited := exits.Statuses[task.Token]; exited {
			edit.Tasks = append(edit.Tasks, j.Exited(withUsage(task, l.leasesOf(task)...), status, l.now))
		}
	}
	return j, edit
}

// supervisedBy returns the job if the caller is its supervisor, or else nil.
func (l *Ledger) supervisedBy(caller policy.Caller, id string) *jobEntry {
	if j := l.jobs[id]; j != nil && j.Supervisor == (record.Holder{ID: caller.Process, Boot: l.boot}) {
		return j
	}
	return nil
}

func (exits Exits) apply(l *Ledger) {
	j, edit := exits.decide(l)
	for _, task := range edit.Tasks {
		l.editTask(j, task)
		l.emitExit(j, task, exits.Statuses[task.Token])
		l.endLeasesOf(task, record.Finished, finishedDetail)
	}
	l.replyOnceStored(exits.Ticket)
}
