package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/fracgpu/fracgpu/internal/cuda"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// CUDA's lock holds up only the calls that give the card work. While a process is off the card, a call that waits for work,
// such as cuEventQuery, crashes it, and one that asks the card fails. So a tracer holds its threads still meanwhile.
// SIGSTOP would also stop the driver's thread that moves the memory, and would show in the user's shell.

// tracerOf finds our tracer through the kernel, so that there is no record to lose in a crash.
func tracerOf(process proc.ID) (proc.ID, bool) {
	tracer, err := proc.Find(proc.StatusOf(proc.StatusOf(process.PID).Number("TracerPid")).Number("Tgid"))
	if err != nil || !process.Alive() {
		return proc.ID{}, false
	}
	uid, err := tracer.UID()
	return tracer.ID, err == nil && uid == os.Getuid() && slices.Equal(proc.Arguments(tracer.PID), []string{programName, tracerArgument})
}

// holdThreads starts a tracer, unless the process has one. The tracer outlives this helper and the daemon.
func holdThreads(process proc.ID, staysAwake bool) error {
	if _, isTraced := tracerOf(process); isTraced {
		return nil
	}
	driverThread, err := cuda.RestoreThread(process.PID)
	if err != nil {
		return err
	}
	input, _ := json.Marshal(tracer{Process: process, DriverThread: driverThread, StaysAwake: staysAwake})
	command := self(context.Background(), tracerArgument)
	command.Stdin = strings.NewReader(string(input))
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != readyLine {
		return fmt.Errorf("its threads cannot be held still, as under a debugger: %s", strings.TrimSpace(line))
	}
	return nil
}

// releaseThreads ends the tracer, at which the kernel lets the threads go on.
func releaseThreads(process proc.ID) {
	if tracer, isTraced := tracerOf(process); isTraced && tracer.Signal(syscall.SIGTERM) == nil {
		for thread := proc.StatusOf(process.PID)["TracerPid"]; thread != "0" && process.Alive() && proc.StatusOf(process.PID)["TracerPid"] == thread; {
			time.Sleep(time.Millisecond)
		}
	}
}

// isStopped reports whether anyone but our tracer has stopped the process. The driver's thread, which is not traced, shows that.
func isStopped(process proc.ID) bool {
	status := proc.StatusOf(process.PID)
	if _, isTraced := tracerOf(process); !isTraced {
		return status.IsIn("Tt")
	}
	threads, _ := procfs.AllThreads(process.PID)
	return status.Awaits(syscall.SIGSTOP) || slices.ContainsFunc(threads, func(thread procfs.Proc) bool { return proc.StatusOf(thread.PID).IsIn("T") })
}
