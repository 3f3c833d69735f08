package store

import (
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// recoverBookings keeps the bookings that the history knows no end of. A waiter's client asks again by itself.
func (r *repair) recoverBookings(found []record.Waiter) {
	pending := map[string]record.Event{}
	over := map[string]bool{}
	for _, entry := range r.history {
		switch event := entry.record; event.Kind {
		case record.EventBooked:
			if !r.treeRead || serialOf(entry.key) > r.treeSerial {
				pending[event.Lease] = event
			}
		case record.EventGranted, record.EventCancelled:
			over[event.Lease] = true
			delete(pending, event.Lease)
		}
	}
	bookings := map[string]record.Waiter{}
	for _, waiter := range found {
		if _, isPending := pending[waiter.ID]; isPending {
			bookings[waiter.ID] = waiter
		}
	}
	for _, waiter := range r.tree.Waiters {
		if len(waiter.Kept) > 0 && !over[waiter.ID] {
			bookings[waiter.ID] = waiter
		}
	}
	for _, id := range slices.Sorted(maps.Keys(bookings)) {
		r.state.Waiters = append(r.state.Waiters, bookings[id])
		r.say("saved: booking %s of %s", id, bookings[id].Draft.Owner.Name)
		delete(pending, id)
	}
	for _, id := range slices.Sorted(maps.Keys(pending)) {
		r.say("lost: booking %s of %s, %s", id, pending[id].Owner.Name, pending[id].Message)
	}
}

// recoverReservations keeps the dates that the history knows no cancellation of. The daemon drops those that are over, and checks the room of the rest.
func (r *repair) recoverReservations(found []record.Reservation) {
	cancelled, isNew := map[string]bool{}, map[string]bool{}
	for _, entry := range r.history {
		switch event := entry.record; event.Kind {
		case record.EventCancelled:
			cancelled[event.Reservation] = cancelled[event.Reservation] || event.Lease == ""
		case record.EventReserved:
			isNew[event.Reservation] = serialOf(entry.key) > r.treeSerial
		}
	}
	latest := map[string]record.Reservation{}
	for _, one := range found {
		if known, isKnown := latest[one.ID]; (!r.treeRead || isNew[one.ID]) && (!isKnown || len(one.Dates) < len(known.Dates)) {
			latest[one.ID] = one
		}
	}
	for _, one := range r.tree.Reservations {
		latest[one.ID] = one
	}
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		one := latest[id]
		one.Dates = slices.DeleteFunc(one.Dates, func(date record.Date) bool { return cancelled[id] || cancelled[one.DateID(date.Number)] })
		if len(one.Dates) > 0 {
			r.state.Reservations = append(r.state.Reservations, one)
			r.say("saved: reservation %s for %s", id, one.For)
		}
	}
}

// recoverJobs keeps the latest version of each job and task. A task's start may be among what is missing,
// so an unfinished job loses its supervisor: it then shows as lost, and nothing is run twice unless its owner retries.
func (r *repair) recoverJobs(foundJobs []jobVersion, foundTasks []taskVersion) {
	jobs, isInTree := map[string]jobVersion{}, map[string]bool{}
	for _, job := range r.tree.Jobs {
		jobs[job.ID], isInTree[job.ID] = jobVersion{job, r.treeCommit}, true
	}
	for _, job := range foundJobs {
		if known, isKnown := jobs[job.ID]; !isKnown || job.isLaterThan(known) {
			jobs[job.ID] = job
		}
	}
	tasks := r.latestTasksByJob(foundTasks)
	for _, id := range slices.Sorted(maps.Keys(jobs)) {
		job := jobs[id].Job
		if r.treeRead && !isInTree[id] && !job.Finished.IsZero() {
			continue // it was forgotten for its age
		}
		// A job may be newer or older than its tasks, and the daemon settles only the tasks of an unfinished one.
		if job.Finished.IsZero() || hasUnfinishedTask(job, tasks[id]) {
			job.Finished, job.Supervisor = time.Time{}, record.Holder{}
			r.say("job %s of %s shows as lost; `fracgpuctl retry %[1]s` takes it up again", id, job.Draft.Owner.Name)
		}
		r.state.Jobs = append(r.state.Jobs, job)
		r.state.Tasks = append(r.state.Tasks, tasks[id]...)
	}
}

// reportLostJobs names the jobs of which only leases were found.
func (r *repair) reportLostJobs() {
	isAccountedFor := map[string]bool{"": true} // the lease is for no task
	for _, job := range r.state.Jobs {
		isAccountedFor[job.ID] = true
	}
	for _, lease := range r.state.Leases {
		if id, _ := record.SplitTaskID(lease.Task); !isAccountedFor[id] {
			isAccountedFor[id] = true
			r.say("lost: job %s of %s; its running tasks keep their leases until they end, or until `fracgpuctl cancel %[1]s`", id, lease.Owner.Name)
		}
	}
}

func (r *repair) latestTasksByJob(found []taskVersion) map[string][]record.Task {
	latest := map[string]taskVersion{}
	for _, task := range r.tree.Tasks {
		latest[task.ID] = taskVersion{task, r.treeCommit}
	}
	for _, task := range found {
		if known, isKnown := latest[task.ID]; !isKnown || task.isLaterThan(known) {
			latest[task.ID] = task
		}
	}
	byJob := map[string][]record.Task{}
	for _, task := range latest {
		id, _ := record.SplitTaskID(task.ID)
		byJob[id] = append(byJob[id], task.Task)
	}
	return byJob
}

func hasUnfinishedTask(job record.Job, tasks []record.Task) bool {
	return (len(tasks) < job.Size() && !job.RestState.IsFinished()) ||
		slices.ContainsFunc(tasks, func(task record.Task) bool { return !task.State.IsFinished() })
}
