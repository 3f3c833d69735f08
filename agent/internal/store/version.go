package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Leases, jobs and tasks are written with the number of their commit, which tells a repair which of the versions in a file is the latest.
// Format 1 has no numbers, so its versions are compared by their times.
type (
	leaseVersion struct {
		record.Lease
		Commit int `json:"commit"`
	}
	jobVersion struct {
		record.Job
		Commit int `json:"commit"`
	}
	taskVersion struct {
		record.Task
		Commit int `json:"commit"`
	}
)

// versionsOf returns the changed records as they are written. A deletion stays nil.
func versionsOf[Record, Version any](changed map[string]*Record, number func(Record) Version) map[string]*Version {
	versions := make(map[string]*Version, len(changed))
	for key, one := range changed {
		versions[key] = nil
		if one != nil {
			versions[key] = new(number(*one))
		}
	}
	return versions
}

// isLaterThan misses a renewal for a shorter time in format 1.
func (a leaseVersion) isLaterThan(b leaseVersion) bool {
	if a.Commit+b.Commit > 0 {
		return a.Commit > b.Commit
	}
	if !a.End.At.Equal(b.End.At) {
		return a.End.At.After(b.End.At)
	}
	if a.Holder.Attached != b.Holder.Attached {
		return a.Holder.Attached
	}
	return a.Expires.After(b.Expires)
}

func (a jobVersion) isLaterThan(b jobVersion) bool {
	if a.Commit+b.Commit > 0 {
		return a.Commit > b.Commit
	}
	return cmp.Or(a.WaitingSince.Compare(b.WaitingSince), a.Finished.Compare(b.Finished)) > 0
}

// isLaterThan misses a retry that has not started in format 1.
func (a taskVersion) isLaterThan(b taskVersion) bool {
	if a.Commit+b.Commit > 0 {
		return a.Commit > b.Commit
	}
	return lastChange(a.Task).After(lastChange(b.Task))
}

func lastChange(task record.Task) time.Time {
	return slices.MaxFunc([]time.Time{task.QueuedAt, task.Started, task.Ended}, time.Time.Compare)
}
