// Package work stands for CUDA programs: one of its own, and those that load the stand-in libcuda.
package work

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// Job is what the program does.
type Job struct {
	MemoryMiB           int
	Work                machine.Work
	Every               time.Duration // it works only for a moment, that often; 0 means all the time
	Duration            time.Duration // 0 means until it is signalled
	Stubborn            bool          // it ignores SIGTERM, and lives on after an MPS error
	Graphics, AlsoDraws bool
}

// Run takes the memory on the first visible device and holds it.
func Run(job Job) error {
	if job.Stubborn {
		signal.Ignore(syscall.SIGTERM)
	}
	devices, err := visible()
	if err != nil {
		return err
	}
	context, err := open(devices[0], control.Open{MemoryMiB: job.MemoryMiB, Work: job.Work, Graphics: job.Graphics, AlsoDraws: job.AlsoDraws})
	if err != nil && err.Error() == machine.ErrOutOfMemory.Error() {
		return fmt.Errorf("CUDA error: %w", err) // as PyTorch words it
	}
	if err != nil {
		return err
	}
	defer context.close()
	if context.daemon != nil {
		finishWorkOnSignal(context)
	}
	fmt.Printf("pid %d holds %d MiB on %s\n", os.Getpid(), job.MemoryMiB, devices[0].UUID)
	if job.Every > 0 {
		go workNowAndThen(job, context)
	}
	err = hold(job, context)
	if err != nil && job.Stubborn {
		time.Sleep(cmp.Or(job.Duration, math.MaxInt64))
	}
	return err
}

func finishWorkOnSignal(context *cudaContext) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGTERM) {
		signal.Notify(signals, syscall.SIGTERM)
	}
	go func() {
		received := (<-signals).(syscall.Signal)
		context.finishWork()
		os.Exit(128 + int(received))
	}()
}

// hold waits out the job, unless its context fails first. The time in which it is locked does not count.
func hold(job Job, context *cudaContext) error {
	const step = 200 * time.Millisecond
	for left := cmp.Or(job.Duration, math.MaxInt64); ; {
		if err := context.awaitTurn(); err != nil || left <= 0 {
			return err
		}
		began := time.Now()
		if job.Work.Busy > 0 && job.Every == 0 {
			launchKernels()
		}
		select {
		case <-context.failed:
		case <-time.After(min(left, step)):
		}
		left -= min(time.Since(began), 2*step) // a longer step was spent with its threads held
	}
}

// workNowAndThen is a notebook with short cells.
func workNowAndThen(job Job, context *cudaContext) {
	const cell = 2 * machine.SamplePeriod
	for {
		time.Sleep(cell)
		_, _ = context.change(control.Change{Work: &machine.Work{}})
		time.Sleep(job.Every - cell)
		_, _ = context.change(control.Change{Work: &job.Work})
	}
}

// launchKernels comes to a few percent of a core. A real program that keeps a GPU busy uses at least that, and mostly a whole core.
func launchKernels() {
	for began := cpuTime(); cpuTime()-began < 10*time.Millisecond; { // by the wall clock, a busy machine would give it next to none
	}
}

func cpuTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
