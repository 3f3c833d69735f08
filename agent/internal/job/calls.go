package job

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/queue"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/agent/internal/sizing"
	"github.com/fracgpu/fracgpu/internal/ids"
	"github.com/fracgpu/fracgpu/internal/share"
)

// maxOpenJobs is how many unfinished jobs one user may have. Each has a supervisor with a connection.
const maxOpenJobs = 400

// Submission makes a job, whose supervisor is the caller. With Retry it takes up a job or a task again.
type Submission struct {
	policy.Request
	Job   record.Job // what the caller has chosen of it
	Retry string

	IsAuto    bool // its Spec has no share
	HasShare  bool // a retry is to have the request's share, and not the one that its tasks had
	IsResumed bool // the job is only to get its supervisor back, after a reboot
}

// Submit takes a submission. One that repeats an earlier job's request id changes nothing; OfRequest finds that job.
func (b *Book) Submit(s *live.State, asked Submission) *refusal.Error {
	if asked.IsResumed {
		return b.Resume(s, asked.Caller, asked.Job.ID, asked.Job.Resumes)
	}
	supervisor := record.Holder{ID: asked.Caller.Process, Boot: s.Boot}
	j := b.jobs[asked.Job.ID]
	isLostAnswer := j != nil && j.Supervisor == supervisor
	if isLostAnswer || (asked.Retry == "" && b.OfRequest(asked.Caller.UID, asked.RequestID) != nil) {
		return nil
	}
	decide, suffix := b.decideNew, ""
	if asked.Retry != "" {
		decide, suffix = b.decideRetry, ", as a retry"
	}
	edit, count, refused := decide(s, asked)
	if refused != nil {
		return refused
	}
	if asked.Retry != "" && !asked.HasShare {
		asked.Spec.Share, asked.IsAuto, asked.Job.Typed = j.Draft.Spec.Share, j.Auto != nil, j.Typed
	}
	draft, isProved, refused := b.check(s, asked)
	if refused != nil {
		return refused
	}
	if asked.Retry == "" || asked.HasShare {
		b.giveShare(&edit, asked, draft.Spec, j == nil || edit.Job.RestState != j.RestState)
	}
	if j == nil || !j.Finished.IsZero() || j.IsOrphan(s) {
		kept := edit.Job.Draft.Spec.Share
		edit.Job.Draft, edit.Job.Unproved = draft, !isProved
		edit.Job.Draft.Spec.Share = kept
		edit.Job.Replicas, edit.Job.WaitFor, edit.Job.Resumes = asked.Leases(), asked.WaitFor, asked.Job.Resumes
		edit.Job.Supervisor, edit.Job.WaitingSince, edit.Job.Finished = supervisor, s.Now, time.Time{}
	}
	if j == nil {
		b.jobs[asked.Job.ID] = New(*edit.Job, nil)
	}
	b.edit(asked.Job.ID, edit)
	j = b.jobs[asked.Job.ID]
	b.reopen(j)
	for _, task := range edit.Tasks {
		endLeasesOf(s, task, record.Cancelled, "its task was lost, and is retried by "+asked.Caller.Name)
	}
	s.Emit(j.event(record.EventSubmitted, j.ID, fmt.Sprintf("%d x %s%s", count, describeShare(asked, draft.Spec), suffix)))
	return nil
}

func describeShare(asked Submission, spec record.Spec) string {
	if asked.IsAuto {
		return share.Auto
	}
	return spec.Describe()
}

// giveShare gives the submission's share to the tasks of the edit, and if those with no record are among them, to the job.
func (b *Book) giveShare(edit *Edit, asked Submission, spec record.Spec, isForTheRest bool) {
	for i := range edit.Tasks {
		edit.Tasks[i].Spec, edit.Tasks[i].Given = &spec, record.Given{Share: asked.Job.Typed}
		if asked.IsAuto {
			edit.Tasks[i].Spec, edit.Tasks[i].Given = nil, record.Given{}
		}
	}
	if isForTheRest {
		edit.Job.Draft.Spec.Share, edit.Job.Typed = spec.Share, asked.Job.Typed
	}
	switch {
	case asked.IsAuto && edit.Job.Auto == nil:
		edit.Job.Auto, edit.Job.Restartable = &record.Auto{Seen: b.LearntBy(asked.Caller.UID, asked.Name), Next: record.Given{Share: share.Auto}}, true
	case !asked.IsAuto && isForTheRest:
		edit.Job.Auto = nil
	}
}

// OfRequest returns the job that a user's request id stands for, or nil.
func (b *Book) OfRequest(uid int, requestID string) *Job {
	if requestID == "" {
		return nil
	}
	// Format 1 did not store a job's request id. The job's own id was drawn from it, again for each folder that an earlier job had left.
	random := rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, uid, " ", requestID)))).IntN
	var drawn [16]string
	for i := range drawn {
		drawn[i] = ids.New(random)
	}
	for _, j := range b.jobs {
		if j.Draft.Owner.UID == uid && (j.Draft.RequestID == requestID || (j.Draft.RequestID == "" && slices.Contains(drawn[:], j.ID))) {
			return j
		}
	}
	return nil
}

func (b *Book) decideNew(s *live.State, asked Submission) (Edit, int, *refusal.Error) {
	created := asked.Job
	if b.jobs[created.ID] != nil || s.Leases.Find(created.ID) != nil {
		return Edit{}, 0, refusal.New(refusal.Exists, "the id %s is taken; choose another", created.ID)
	}
	created.After = nil
	for _, text := range asked.Job.After {
		id, refused := b.FindNamed(asked.Caller.UID, text)
		if refused == nil {
			_, _, refused = b.Find(id)
		}
		if refused != nil {
			return Edit{}, 0, refusal.New(refusal.Invalid, "--after: %s", refused.Message)
		}
		created.After = append(created.After, id)
	}
	created.Submitted = s.Now
	created.RestState = record.TaskQueued
	return Edit{Job: &created}, created.Size(), nil
}

func (b *Book) decideRetry(s *live.State, asked Submission) (Edit, int, *refusal.Error) {
	j, index, refused := b.Find(asked.Retry)
	if refused != nil {
		return Edit{}, 0, refused
	}
	if owner := j.Draft.Owner; owner.UID != asked.Caller.UID {
		return Edit{}, 0, refusal.New(refusal.NotOwner, "job %s belongs to %s, who alone has its command", j.ID, owner.Name)
	}
	if _, failed := b.AwaitedBy(j); failed != "" {
		return Edit{}, 0, refusal.New(refusal.NothingToRetry, "job %s runs after %s, which has not succeeded; retry that first", j.ID, failed)
	}
	edit, count := j.Retry(index)
	if j.Finished.IsZero() && j.IsOrphan(s) {
		count += j.Queued()
	}
	if count == 0 {
		return Edit{}, 0, refusal.New(refusal.NothingToRetry, "%s has nothing to retry: no task of it has failed, been cancelled or been lost", asked.Retry)
	}
	return edit, count, nil
}

// check returns the draft of a job's leases if they can ever be granted, and whether a card is known to hold them.
func (b *Book) check(s *live.State, asked Submission) (draft record.Draft, isProved bool, refused *refusal.Error) {
	others := slices.DeleteFunc(b.Open(), func(j *Job) bool { return j.Draft.Owner.UID != asked.Caller.UID })
	if len(others) >= maxOpenJobs {
		return draft, false, refusal.New(refusal.TooMany, "%s has the limit of %d unfinished jobs; submit many as one --array", asked.Caller.Name, maxOpenJobs)
	}
	if asked.IsAuto {
		asked.Spec.Share = sizing.Placeholder
	}
	if draft, refused = policy.Draft(s.Config, asked.Request); refused != nil {
		return draft, false, refused
	}
	if asked.IsAuto {
		if ample := sizing.NewMenu(b.queue.Host(s), draft, asked.Leases()).Ample(); ample != nil {
			draft.Spec.Share = ample.Spec.Share
		}
	}
	w, p := queue.NewWaiter(s, record.ForTask, draft, asked.Leases()), policy.NewPass(b.queue.Host(s))
	return draft, p.IsKnownToFit(&w), p.CheckPossible(&w)
}

// Cancel cancels a job or one task. Cancelling what has finished is no error.
func (b *Book) Cancel(s *live.State, caller policy.Caller, id string) *refusal.Error {
	j, index, refused := b.Find(id)
	if refused != nil {
		return cancelUnknown(s, caller, id, refused)
	}
	if j.Draft.Owner.UID != caller.UID && !caller.IsAdmin(s.Config) {
		return refusal.New(refusal.NotOwner, "job %s belongs to %s; only its owner, root or group %s may cancel it", j.ID, j.Draft.Owner.Name, s.Config.Access.AdminGroup)
	}
	end := caller.Cancels(s.Now)
	b.edit(j.ID, j.Cancel(index, end))
	if count := j.Queued() - b.jobs[j.ID].Queued(); count > 0 {
		emitTasksEnded(s, j, id, count, record.TaskCancelled, end.Detail)
	}
	// This reaches the command of a lost task too, which may still be running.
	for _, e := range s.Leases.All {
		if itsJob, itsIndex := record.SplitTaskID(e.Task); itsJob == j.ID && (index == All || index == itsIndex) && e.IsLive() {
			s.End(e, end.Reason, end.Detail)
		}
	}
	return nil
}

// NoteExits takes, by token, how some tasks' commands have exited. Saying it again is no error.
func (b *Book) NoteExits(s *live.State, caller policy.Caller, id string, exits map[string]Exit) {
	j := b.supervisedBy(s, caller, id)
	if j == nil {
		return
	}
	var edit Edit
	for _, index := range j.Running() {
		task := j.Task(index)
		exit, hasExited := exits[task.Token]
		if !hasExited {
			continue
		}
		for _, e := range LeasesOf(s, task) {
			e.NoteExit(exit.Status)
		}
		task = j.Exited(WithUsage(task, LeasesOf(s, task)...), exit.Status, s.Now)
		if ranOut(task, exit, s.Now) {
			task = b.outOfMemory(s, b.jobs[id], task)
		} else if task.State == record.TaskSucceeded {
			b.learn(id, sizing.Observe(task.ID, task.Sizing, false))
		}
		edit.Tasks = append(edit.Tasks, task)
		emitExit(s, j, task, exit.Status)
		if task.State != record.TaskQueued || !task.Interrupted.Reason.KeepsLease() {
			endLeasesOf(s, task, record.Finished, lease.FinishedDetail)
		}
	}
	b.edit(id, edit)
}

// supervisedBy returns the job if the caller is its supervisor, or else nil.
func (b *Book) supervisedBy(s *live.State, caller policy.Caller, id string) *Job {
	if j := b.jobs[id]; j != nil && j.Supervisor == (record.Holder{ID: caller.Process, Boot: s.Boot}) {
		return j
	}
	return nil
}

// FindNamed returns the id that a user means: the text itself, or that of their job of that name.
func (b *Book) FindNamed(uid int, text string) (string, *refusal.Error) {
	id := ids.Normalize(text)
	if jobID, _ := record.SplitTaskID(id); b.jobs[jobID] != nil || id == "" {
		return id, nil
	}
	var open, past []string
	for _, j := range b.All() {
		switch {
		case j.Draft.Owner.UID != uid || j.Draft.Name != text:
		case j.Finished.IsZero():
			open = append(open, j.ID)
		default:
			past = append(past, j.ID)
		}
	}
	return live.PickNamed("of your jobs", text, open, past)
}
