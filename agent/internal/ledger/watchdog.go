package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Signal asks for a process to be signalled.
type Signal struct {
	Process    gpu.Process
	Signal     syscall.Signal
	Checkpoint bool // a process that catches it still needs its GPU, to save its work
}

const killInterval = time.Second

// stop sends a process TERM or the checkpoint signal, and KILL from the end of the grace period on. With no grace there is only KILL.
// It is called for as long as the process is seen, and reports whether this is the first time.
func (l *Ledger) stop(process gpu.Process, grace time.Duration, checkpoint bool) bool {
	killAt, known := l.dying[process.ID]
	switch {
	case process.UID < 0: // gone, or out of our sight
		return false
	case !known && grace > 0:
		l.dying[process.ID] = l.now.Add(grace)
		first := Signal{Process: process, Signal: syscall.SIGTERM, Checkpoint: checkpoint}
		if checkpoint {
			first.Signal = syscall.Signal(l.config.Policy.CheckpointSignal)
		}
		l.out.Signals = append(l.out.Signals, first)
	case !l.now.Before(killAt) || (grace == 0 && killAt.Sub(l.now) > killInterval):
		l.dying[process.ID] = l.now.Add(killInterval)
		l.out.Signals = append(l.out.Signals, Signal{Process: process, Signal: syscall.SIGKILL})
	}
	return !known
}

// police holds the processes on a card to their shares. It runs after each look.
func (l *Ledger) police(c *card) {
	for _, h := range c.holds {
		if h.soft() {
			l.holdToLimit(h)
		}
	}
	if c.mode == config.ModeOff {
		return
	}
	for _, process := range c.strays {
		if i := slices.IndexFunc(l.leases, func(le *lease) bool { return le.fathered(process) }); i >= 0 {
			l.condemn(l.leases[i], process, "trespass", fmt.Sprintf("it ran on GPU %d, outside its share; leave CUDA_VISIBLE_DEVICES as the lease sets it", c.facts.Index))
		} else if l.config.Policy.Unleased == config.EndUnleased && !l.config.HandsOff && !process.Graphics {
			if l.stop(process, l.config.Policy.GracePeriod.Duration, false) {
				l.notify("unleased", nil, fmt.Sprintf("ending %s (pid %d, user %s): it uses GPU %d without a lease", process.Command, process.PID, process.User, c.facts.Index))
			}
		}
	}
}

// holdToLimit keeps the oldest processes that fit in the share together, and stops the others.
func (l *Ledger) holdToLimit(h *hold) {
	limit := h.MemoryMiB
	if len(h.processes) == 1 && h.processes[0].ViaMPS {
		limit += h.OverheadMiB // MPS limits what a client allocates, and NVML counts its context on top
	}
	total := memoryOf(h.processes)
	if total <= limit {
		return
	}
	kept := 0
	for _, process := range slices.SortedFunc(slices.Values(h.processes), func(a, b gpu.Process) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
	}) {
		if kept+process.MemoryMiB <= limit {
			kept += process.MemoryMiB
			continue
		}
		l.condemn(h.lease, process, "over_limit", fmt.Sprintf("its %s brought the lease to %s, over its %s; lease more, or use less",
			share.FormatSize(process.MemoryMiB), share.FormatSize(total), share.FormatSize(h.MemoryMiB)))
	}
}

func (l *Ledger) condemn(le *lease, process gpu.Process, kind, why string) {
	if l.stop(process, 0, false) {
		le.note = fmt.Sprintf("stopped %s (pid %d): %s", process.Command, process.PID, why)
		l.notify(kind, le, le.note)
	}
}
