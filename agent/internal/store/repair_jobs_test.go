package store

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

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
		isKept := false
		for meta := range 2 { // the tree has the cancellation only when the older meta page is the damaged one
			state := repaired(t, withoutPage(content, meta))
			isKept = isKept || (state.Jobs[0].RestState == record.TaskCancelled && state.Tasks[0].Interrupted.Reason == record.Cancelled)
		}
		if !isKept {
			t.Errorf("after %d commits, the cancellation is lost whichever meta page is damaged", earlier)
		}
	}
}
