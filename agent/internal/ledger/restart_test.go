package ledger

import (
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/life"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// A repair takes each record in the latest version that it finds, so a lease can be newer or older than its task.
func TestALeaseEndsIfTheTaskThatItIsToRestartIsGone(t *testing.T) {
	for name, repair := range map[string]func(*world){
		"the task is from before its lease": func(w *world) { clear(w.taskDisk) },
		"the job is lost":                   func(w *world) { clear(w.taskDisk); clear(w.jobDisk) },
		"the job has lost its supervisor": func(w *world) {
			lost := decodeAll[record.Job](w, w.jobDisk)[0]
			lost.Supervisor = record.Holder{}
			save(w.jobDisk, map[string]*record.Job{lost.ID: &lost})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "", "A100")
			ask := w.askFor("1g.10gb")
			ask.Caller.Process = proc.ID{PID: 50, Start: 50}
			w.apply(Submit{Ticket: ask.Ticket, Submission: job.Submission{Request: ask.Request, Job: record.Job{ID: "abcdef", Restartable: true}}})
			w.pass(time.Second, time.Second)
			id, command := w.view().Leases()[0].ID, ask.Caller
			command.Process = proc.ID{PID: 51, Start: 51}
			w.apply(Attach{Ticket: Ticket(w.next()), Attachment: life.Attachment{Caller: command, ID: id}})
			w.settle()
			w.apply(Resize{Ticket: Ticket(w.next()), Caller: ask.Caller, ID: id, Share: w.askFor("2g.20gb").Spec.Share})
			if e := w.view().State.Leases.Find(id); e.Phase != lease.Vacating || !e.Placing.Restarts {
				t.Fatalf("the lease is %s, for %+v", e.Phase, e.Placing)
			}

			repair(w)
			w.restart()
			w.pass(time.Minute, time.Second)
			if e := w.view().State.Leases.Find(id); e != nil {
				t.Errorf("the lease stays %s", e.Phase)
			}
		})
	}
}
