package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// tracer is what the program that stays with a paused process reads on its standard input.
type tracer struct {
	Process      proc.ID
	DriverThread int  // NVIDIA does not say in which pid namespace, so it is looked for in ours and in the process's
	StaysAwake   bool // a thread is held only once it has faulted
}

// trace is that program. It leaves at SIGTERM, and when the process has ended: a killed process's threads stay as zombies until then.
func trace() error {
	var t tracer
	if err := json.NewDecoder(os.Stdin).Decode(&t); err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)
	runtime.LockOSThread() // to the kernel, a tracer is a thread
	leave, stopped := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(leave, syscall.SIGTERM)
	signal.Notify(stopped, syscall.SIGCHLD)
	if err := t.seizeThreads(); err != nil {
		return err
	}
	fmt.Print(readyLine)
	ticks := time.Tick(100 * time.Millisecond)
	for isOver := false; !isOver; {
		select {
		case <-leave:
			isOver = true
		case <-stopped:
		case <-ticks:
			status := proc.StatusOf(t.Process.PID)
			// A process with all its threads held could not act on a request to end.
			isOver = status.HasEnded() || !t.Process.Alive() || (!t.StaysAwake && status.Awaits(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP))
		}
		if t.StaysAwake {
			passAllButFaults()
		}
	}
	return nil
}

// seizeThreads goes on until no thread could start another that goes untraced.
// It never collects a stop with wait, which would swallow a signal on its way in.
func (t tracer) seizeThreads() error {
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		threads, err := procfs.AllThreads(t.Process.PID)
		if err := errors.Join(err, t.Process.Check()); err != nil {
			return err
		}
		isDone := true
		for _, thread := range threads {
			switch status := proc.StatusOf(thread.PID); {
			case status.HasEnded(), status.Number("Tgid") != t.Process.PID, t.DriverThread == thread.PID, t.DriverThread == status.Number("NSpid"):
			case status.Number("TracerPid") == unix.Gettid():
				isDone = isDone && (t.StaysAwake || status.IsIn("t"))
			default:
				isDone = false
				if err := t.seize(thread.PID); err != nil && !proc.StatusOf(thread.PID).HasEnded() {
					return err
				}
			}
		}
		// The last thread to stop may have started one since the list was read.
		if again, _ := procfs.AllThreads(t.Process.PID); isDone && slices.EqualFunc(threads, again, func(a, b procfs.Proc) bool { return a.PID == b.PID }) {
			return nil
		}
	}
	return errors.New("a thread did not come to a halt in time")
}

func (t tracer) seize(thread int) error {
	if t.StaysAwake {
		return ptrace(unix.PTRACE_SEIZE, thread, unix.PTRACE_O_TRACECLONE)
	}
	if err := unix.PtraceSeize(thread); err != nil {
		return err
	}
	return unix.PtraceInterrupt(thread)
}

// passAllButFaults lets each thread that has stopped go on as it would untraced, unless it has faulted.
// The driver faults on memory that the restore maps again. Collecting that stop drops the signal,
// so the thread repeats the instruction once the tracer has left, and a fault of the program's own then comes again.
func passAllButFaults() {
	for {
		var status unix.WaitStatus
		thread, _ := unix.Wait4(-1, &status, unix.WALL|unix.WNOHANG, nil)
		if thread <= 0 {
			return
		}
		// A call fails only for a thread that has been killed meanwhile.
		switch event := status >> 16; {
		case !status.Stopped(), status.StopSignal() == syscall.SIGSEGV:
		case event == 0:
			_ = unix.PtraceCont(thread, int(status.StopSignal()))
		case status.StopSignal() == syscall.SIGTRAP: // a thread has started, or SIGCONT has come
			_ = unix.PtraceCont(thread, 0)
		default: // the process has been stopped, as by Ctrl-Z
			_ = ptrace(unix.PTRACE_LISTEN, thread, 0)
		}
	}
}

// ptrace makes the requests for which package unix has no function.
func ptrace(request uintptr, thread int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(thread), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
