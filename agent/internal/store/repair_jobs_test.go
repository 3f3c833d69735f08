package store

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/share"
)

// jobsAre returns the change by which jobs of one task each have come to a state.
func jobsAre(state record.TaskState, ids ...string) (changes record.Changes) {
	now := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	for _, id := range ids {
		job := record.Job{ID: id, Submitted: now, RestState: record.TaskQueued, Draft: record.Draft{Spec: record.Spec{Share: share.Share{Cards: 1}}}}
		task := record.Task{ID: job.TaskID(0), State: state, Started: now, Detail: id + " is " + string(state)}
		if state.IsFinished() {
			job.Finished, task.Ended = now.Add(time.Minute), now.Add(time.Minute)
		}
		changes.PutJob(id, &job)
		changes.PutTask(task.ID, &task)
	}
	return changes
}

func fileAfter(t *testing.T, commits ...record.Changes) []byte {
	dir := t.TempDir()
	s, _, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, changes := range commits {
		if err := s.Commit(changes); err != nil {
			t.Fatal(err)
		}
	}
	s.Close()
	content, _ := os.ReadFile(filepath.Join(dir, "state.db"))
	return content
}

// withoutPage returns a copy of a file in which one page is zeroed.
func withoutPage(content []byte, page int) []byte {
	damaged := bytes.Clone(content)
	clear(damaged[page*os.Getpagesize():][:os.Getpagesize()])
	return damaged
}

// withoutMetaPages returns the copies of a file from which bbolt reads the last commit, the one before, and none.
func withoutMetaPages(content []byte) [][]byte {
	return [][]byte{withoutPage(content, 0), withoutPage(content, 1), withoutPage(withoutPage(content, 0), 1)}
}

func TestARepairLeavesNoFinishedJobWithAnUnfinishedTask(t *testing.T) {
	content := fileAfter(t, jobsAre(record.TaskRunning, "stale", "bare", "whole"), jobsAre(record.TaskSucceeded, "stale", "bare", "whole"))
	clear(content[:2*os.Getpagesize()])
	for _, lost := range []string{"stale is succeeded", "bare is"} {
		content = bytes.ReplaceAll(content, []byte(lost), make([]byte, len(lost)))
	}
	isFinished := map[string]bool{}
	for _, job := range repaired(t, content).Jobs {
		isFinished[job.ID] = !job.Finished.IsZero()
	}
	if !maps.Equal(isFinished, map[string]bool{"stale": false, "bare": false, "whole": true}) {
		t.Errorf("finished: %v", isFinished)
	}
}

func TestARepairBringsBackNoForgottenJob(t *testing.T) {
	old := jobsAre(record.TaskSucceeded, "old")
	var forgetting record.Changes
	forgetting.PutJob("old", nil)
	forgetting.PutTask(old.Jobs["old"].TaskID(0), nil)
	content := fileAfter(t, old, forgetting, jobsAre(record.TaskRunning, "new"))
	content = append(content, fileAfter(t, old)...) // as pages that nothing has been written over
	for meta := range 2 {
		if kept := repaired(t, withoutPage(content, meta)); len(kept.Jobs) != 1 || kept.Jobs[0].ID != "new" || len(kept.Tasks) != 1 {
			t.Errorf("without meta page %d, these are kept: %+v %+v", meta, kept.Jobs, kept.Tasks)
		}
	}
}

// The running versions stay on freed pages. The number of commits decides whether those pages come before or after the cancelled versions in the file.
func TestARepairKeepsACancellationThatMovesNoTime(t *testing.T) {
	running, cancelled := jobsAre(record.TaskRunning, "job"), jobsAre(record.TaskRunning, "job")
	cancelled.Jobs["job"].RestState = record.TaskCancelled
	cancelled.Tasks["job"].Interrupted = record.End{Reason: record.Cancelled}
	for earlier := 1; earlier <= 4; earlier++ {
		content := fileAfter(t, append(slices.Repeat([]record.Changes{running}, earlier), cancelled)...)
		for _, damaged := range withoutMetaPages(content) {
			if state := repaired(t, damaged); state.Jobs[0].RestState != record.TaskCancelled || state.Tasks[0].Interrupted.Reason != record.Cancelled {
				t.Errorf("after %d commits, the cancellation is lost: %+v %+v", earlier, state.Jobs, state.Tasks)
			}
		}
	}
}

// A retry clears a task's times and its job's, so by its times the retried version looks like the earlier one.
func TestARepairKeepsARetryThatHasNotStarted(t *testing.T) {
	failed, retried := jobsAre(record.TaskFailed, "job"), jobsAre(record.TaskQueued, "job")
	larger := record.Spec{Share: share.Share{MemoryMiB: 8192}}
	retried.Jobs["job"].Draft.Spec = larger
	retried.PutTask("job", &record.Task{ID: "job", State: record.TaskQueued, Spec: &larger})
	for earlier := 1; earlier <= 4; earlier++ {
		content := fileAfter(t, append(slices.Repeat([]record.Changes{failed}, earlier), retried)...)
		for _, damaged := range withoutMetaPages(content) {
			state := repaired(t, damaged)
			job, task := state.Jobs[0], state.Tasks[0]
			if job.Draft.Spec.Share != larger.Share || task.State != record.TaskQueued || task.Spec == nil || task.Spec.Share != larger.Share {
				t.Errorf("after %d commits, the job asks for %v, and its task is %s with %v", earlier, job.Draft.Spec.Share, task.State, task.Spec)
			}
		}
	}
}

func TestARepairOfFormat1KeepsTheEndOfAJob(t *testing.T) {
	for earlier := 1; earlier <= 4; earlier++ {
		path := filepath.Join(t.TempDir(), "state.db")
		db, err := bolt.Open(path, 0o600, nil)
		if err != nil {
			t.Fatal(err)
		}
		err = db.Update(func(tx *bolt.Tx) error {
			return errors.Join(fill(tx, record.State{}, nil), tx.Bucket(metaBucket).Put(formatKey, []byte("1")))
		})
		for _, changes := range append(slices.Repeat([]record.Changes{jobsAre(record.TaskRunning, "job")}, earlier), jobsAre(record.TaskSucceeded, "job")) {
			err = errors.Join(err, db.Update(func(tx *bolt.Tx) error {
				return errors.Join(putOrDelete(tx, jobBucket, changes.Jobs), putOrDelete(tx, taskBucket, changes.Tasks))
			}))
		}
		if err := errors.Join(err, db.Close()); err != nil {
			t.Fatal(err)
		}
		content, _ := os.ReadFile(path)
		for _, damaged := range withoutMetaPages(content) {
			if state := repaired(t, damaged); state.Jobs[0].Finished.IsZero() || state.Tasks[0].State != record.TaskSucceeded {
				t.Errorf("after %d commits, these are kept: %+v %+v", earlier, state.Jobs, state.Tasks)
			}
		}
	}
}
