// Package job holds the life of a job and its tasks: which is next, and what becomes of one that ends.
//
// A function that decides something returns an Edit and changes nothing, so that the edit can be stored before it is applied.
package job

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Job is a job with its tasks.
type Job struct {
	record.Job
	tasks []*record.Task // nil for one that has no record; a record is replaced, never changed

	// These follow from the tasks.
	queued      int
	firstQueued int
	seniors     []int // queued again, with their seniority
	running     []int
}

// New returns the job of these records.
func New(stored record.Job, tasks []record.Task) *Job {
	j := &Job{tasks: make([]*record.Task, stored.Size())}
	j.Apply(Edit{Job: &stored, Tasks: tasks})
	return j
}

// Clone returns a copy that later edits leave alone.
func (j *Job) Clone() *Job {
	clone := *j
	clone.tasks = slices.Clone(j.tasks)
	return &clone
}

// Edit is the records of one job that change together.
type Edit struct {
	Job   *record.Job // nil if it stays as it is
	Tasks []record.Task
}

// Changes returns what stores the edit.
func (e Edit) Changes() record.Changes {
	var changes record.Changes
	if e.Job != nil {
		changes.PutJob(e.Job.ID, e.Job)
	}
	for _, task := range e.Tasks {
		changes.PutTask(task.ID, &task)
	}
	return changes
}

// Apply makes the edit.
func (j *Job) Apply(edit Edit) {
	if edit.Job != nil {
		j.Job = *edit.Job
	}
	for _, task := range edit.Tasks {
		if _, index := record.SplitTaskID(task.ID); j.Has(index) {
			j.tasks[index] = &task
		}
	}
	j.count()
}

func (j *Job) count() {
	j.queued = 0
	j.firstQueued = len(j.tasks)
	j.seniors = nil
	j.running = nil
	for index, task := range j.tasks {
		switch j.StateOf(index) {
		case record.TaskRunning:
			j.running = append(j.running, index)
		case record.TaskQueued:
			j.queued++
			j.firstQueued = min(j.firstQueued, index)
			if task != nil && !task.QueuedAt.IsZero() {
				j.seniors = append(j.seniors, index)
			}
		}
	}
}

// Deletion returns what removes the job from the disk.
func (j *Job) Deletion() record.Changes {
	var changes record.Changes
	changes.PutJob(j.ID, nil)
	for _, task := range j.tasks {
		if task != nil {
			changes.PutTask(task.ID, nil)
		}
	}
	return changes
}

// Has reports whether the job has a task of that index.
func (j *Job) Has(index int) bool { return index >= 0 && index < len(j.tasks) }

// Task returns one task.
func (j *Job) Task(index int) record.Task {
	if task := j.tasks[index]; task != nil {
		return *task
	}
	return record.Task{ID: j.TaskID(index), State: j.RestState, Detail: j.RestDetail}
}

// StateOf returns the state of one task.
func (j *Job) StateOf(index int) record.TaskState {
	if task := j.tasks[index]; task != nil {
		return task.State
	}
	return j.RestState
}

// Queued returns how many tasks wait.
func (j *Job) Queued() int { return j.queued }

// Running returns the indexes of the tasks that have leases, to be read only.
func (j *Job) Running() []int { return j.running }

// Next returns the queued task whose turn it is, of those that are ready. Those that keep their seniority come first.
func (j *Job) Next(isReady func(record.Task) bool) (record.Task, bool) {
	for _, index := range j.seniors {
		if task := j.Task(index); isReady(task) {
			return task, true
		}
	}
	for index := j.firstQueued; index < len(j.tasks); index++ {
		if j.StateOf(index) == record.TaskQueued && isReady(j.Task(index)) {
			return j.Task(index), true
		}
	}
	return record.Task{}, false
}

// All stands for every task of a job, where an index is asked for.
const All = -1

// Outcome reports whether the task, or all of them, has finished and has succeeded.
func (j *Job) Outcome(index int) (finished, succeeded bool) {
	if index != All {
		return j.StateOf(index).IsFinished(), j.StateOf(index) == record.TaskSucceeded
	}
	if j.queued+len(j.running) > 0 {
		return false, false
	}
	for index := range j.tasks {
		if j.StateOf(index) != record.TaskSucceeded {
			return true, false
		}
	}
	return true, true
}
