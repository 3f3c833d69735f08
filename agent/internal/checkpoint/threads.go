package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/internal/cuda"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// CUDA's lock holds up only the calls that give the card work. While a process is off the card, a call that waits for work,
// such as cuEventQuery, crashes it, and one that asks the card fails. So a keeper holds its threads still meanwhile.
// The keeper traces them, since SIGSTOP would also stop the driver's thread that moves the memory, and would show in the user's shell.

// keeping is what a keeper reads on its standard input.
type keeping struct {
	Process      proc.ID
	DriverThread int // NVIDIA does not say in which pid namespace, so it is looked for in ours and in the process's
}

// keeperOf finds the keeper through the kernel, so that there is no record to lose in a crash.
func keeperOf(process proc.ID) (proc.ID, bool) {
	keeper, err := proc.Find(proc.StatusOf(proc.StatusOf(process.PID).Number("TracerPid")).Number("Tgid"))
	if err != nil || !process.Alive() {
		return proc.ID{}, false
	}
	uid, err := keeper.UID()
	return keeper.ID, err == nil && uid == os.Getuid() && slices.Equal(proc.Arguments(keeper.PID), []string{programName, keeperArgument})
}

// holdThreads starts a keeper, unless the process has one. The keeper outlives this helper and the daemon.
func holdThreads(process proc.ID) error {
	if _, isKept := keeperOf(process); isKept {
		return nil
	}
	driverThread, err := cuda.RestoreThread(process.PID)
	if err != nil {
		return err
	}
	input, _ := json.Marshal(keeping{process, driverThread})
	keeper := self(context.Background(), keeperArgument)
	keeper.Stdin = strings.NewReader(string(input))
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := keeper.StdoutPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return err
	}
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != readyLine {
		return fmt.Errorf("its threads cannot be held still, as under a debugger: %s", strings.TrimSpace(line))
	}
	return nil
}

// releaseThreads ends the keeper, at which the kernel lets the threads go on.
func releaseThreads(process proc.ID) {
	if keeper, isKept := keeperOf(process); isKept && keeper.Signal(syscall.SIGKILL) == nil {
		for tracer := proc.StatusOf(process.PID)["TracerPid"]; tracer != "0" && process.Alive() && proc.StatusOf(process.PID)["TracerPid"] == tracer; {
			time.Sleep(time.Millisecond)
		}
	}
}

// isStopped reports whether anyone but a keeper has stopped the process.
func isStopped(process proc.ID) bool {
	status := proc.StatusOf(process.PID)
	if _, isKept := keeperOf(process); !isKept {
		return status.IsIn("Tt")
	}
	threads, _ := procfs.AllThreads(process.PID)
	return status.Awaits(syscall.SIGSTOP) || slices.ContainsFunc(threads, func(thread procfs.Proc) bool { return proc.StatusOf(thread.PID).IsIn("T") })
}

// keep is the keeper. It leaves when the process has ended or is asked to, which a thread that is held could not act on.
func keep() error {
	var k keeping
	if err := json.NewDecoder(os.Stdin).Decode(&k); err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)
	runtime.LockOSThread() // a tracer is a thread
	if err := k.stopThreads(); err != nil {
		return err
	}
	fmt.Print(readyLine)
	for ; ; time.Sleep(100 * time.Millisecond) {
		// The threads of a process that is killed stay as zombies until their tracer has left.
		status := proc.StatusOf(k.Process.PID)
		if status.HasEnded() || !k.Process.Alive() || status.Awaits(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP) {
			return nil
		}
	}
}

// stopThreads goes on until no thread runs that could start another. It never collects a stop with wait, which would swallow a signal on its way in.
func (k keeping) stopThreads() error {
	traced := map[int]bool{}
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		threads, err := procfs.AllThreads(k.Process.PID)
		if err := errors.Join(err, k.Process.Check()); err != nil {
			return err
		}
		allStand := true
		for _, thread := range threads {
			status := proc.StatusOf(thread.PID)
			if status.HasEnded() || status.Number("Tgid") != k.Process.PID || k.DriverThread == thread.PID || k.DriverThread == status.Number("NSpid") {
				continue
			}
			allStand = allStand && traced[thread.PID] && status.IsIn("t")
			if traced[thread.PID] {
				continue
			}
			if err := unix.PtraceSeize(thread.PID); err != nil && !proc.StatusOf(thread.PID).HasEnded() {
				return err
			}
			traced[thread.PID] = unix.PtraceInterrupt(thread.PID) == nil
		}
		// The last thread to stop may have started one since the list was read.
		if again, _ := procfs.AllThreads(k.Process.PID); allStand && slices.EqualFunc(threads, again, func(a, b procfs.Proc) bool { return a.PID == b.PID }) {
			return nil
		}
	}
	return errors.New("a thread did not come to a halt in time")
}
