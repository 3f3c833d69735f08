package order

import (
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Checkpoint has a lease's processes paused, or brought back. It is not for a card's worker: it takes minutes, and can hang.
// Whatever state the processes are in, it takes them towards that goal, so it can be given again after a crash.
type Checkpoint struct {
	Lease     string
	Resume    bool
	Undo      bool // the resume follows a pause that has failed
	Card      string
	Driver    string // its version
	Cgroup    string
	Awake     proc.ID // it took the lease itself, as a notebook does, and runs on so that it can ask for the lease back
	Processes []record.PausedProcess
}

// CheckpointResult answers a Checkpoint.
type CheckpointResult struct {
	Lease    string
	Problem  string // empty if all processes that live have got there
	NotTried bool   // no process was touched, since that would have failed
	Fatal    bool   // a process cannot be brought back
}
