package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/cuda"
)

// lockTimeout is how long a process's kernels may take to finish.
const lockTimeout = 30 * time.Second

var (
	errNotNow = errors.New("no memory was moved")
	errLost   = errors.New("CUDA has lost its state")
)

func (e errand) path(name string) string { return filepath.Join(e.RunDir, "pause", name) }

func (e errand) do() error {
	if err := os.MkdirAll(e.path(""), 0o700); err != nil {
		return err
	}
	// One helper at a time works on a card, so that two restores do not count on the same free memory.
	lock, err := os.OpenFile(e.path(e.Card+".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	if !e.Resume {
		return e.pause()
	}
	// A pause that has failed before it touched a process has nothing to undo, and may have no CUDA to ask.
	if e.Undo && !e.isProved() {
		return nil
	}
	return e.resume()
}

func (e errand) pause() error {
	if err := checkNotStopped(e.Processes); err != nil {
		// A tracer shows that an earlier helper had begun, whose work must be undone.
		if slices.ContainsFunc(e.Processes, func(process record.PausedProcess) bool { _, isTraced := tracerOf(process.ID); return isTraced }) {
			return err
		}
		return fmt.Errorf("%w; %w", err, errNotNow)
	}
	if err := e.prove(); err != nil {
		return fmt.Errorf("a trial on a throwaway process has failed: %w", err)
	}
	if err := cuda.Init(); err != nil {
		return err
	}
	onCard, err := inState(e.Processes, cuda.Running, cuda.Locked)
	if err != nil {
		return err
	}
	if err := e.checkHostMemory(onCard); err != nil {
		return err
	}
	return e.takeOffCard(e.Processes)
}

// takeOffCard locks all processes before it checkpoints any, since they may work together.
func (e errand) takeOffCard(processes []record.PausedProcess) error {
	if err := step(processes, cuda.Running, func(pid int) error { return cuda.Lock(pid, lockTimeout) }); err != nil {
		return err
	}
	if err := e.holdAll(processes); err != nil {
		return err
	}
	if err := e.move(processes, cuda.Locked, cuda.Checkpoint); err != nil {
		return err
	}
	return e.holdAll(processes) // again, as a slow move lets the threads go
}

func (e errand) holdAll(processes []record.PausedProcess) error {
	for _, process := range processes {
		if err := holdThreads(process.ID, process.ID == e.Awake); err != nil && process.Alive() {
			return fmt.Errorf("pid %d: %w", process.PID, err)
		}
	}
	return nil
}

func releaseAll(processes []record.PausedProcess) {
	for _, process := range processes {
		releaseThreads(process.ID)
	}
}

// move is the step that moves the memory. If that takes far too long, a thread may be held with a lock that the driver needs, so the threads go on.
func (e errand) move(processes []record.PausedProcess, from cuda.State, call func(pid int) error) error {
	defer time.AfterFunc(e.timeout()/2, func() { releaseAll(processes) }).Stop()
	return step(processes, from, call)
}

func (e errand) resume() error {
	if err := checkNotStopped(e.Processes); err != nil {
		return fmt.Errorf("%w; %w", err, errNotNow)
	}
	if err := cuda.Init(); err != nil {
		return err
	}
	offCard, err := inState(e.Processes, cuda.Checkpointed)
	if err != nil {
		return err
	}
	if err := e.checkCardMemory(offCard); err != nil {
		return err
	}
	return e.putOnCard(e.Processes)
}

func (e errand) putOnCard(processes []record.PausedProcess) error {
	defer releaseAll(processes)
	// After a restore has failed, no later one succeeds.
	if err := e.move(processes, cuda.Checkpointed, cuda.Restore); err != nil {
		return fmt.Errorf("%w: %w", errLost, err)
	}
	return step(processes, cuda.Locked, cuda.Unlock)
}

// step makes a call for each living process that is in that state.
func step(processes []record.PausedProcess, from cuda.State, call func(pid int) error) error {
	due, err := inState(processes, from)
	if err != nil {
		return err
	}
	for _, process := range due {
		err := call(process.PID)
		// The call of a helper that was killed may still be under way in the process.
		for errors.Is(err, cuda.ErrIllegalState) && process.Alive() {
			time.Sleep(200 * time.Millisecond)
			if state, stateErr := cuda.StateOf(process.PID); stateErr != nil || state != from {
				err = stateErr
			} else {
				err = call(process.PID)
			}
		}
		if err != nil && process.Alive() {
			return fmt.Errorf("pid %d: %w", process.PID, err)
		}
	}
	return nil
}

// inState returns the living processes that are in one of the states.
func inState(processes []record.PausedProcess, states ...cuda.State) ([]record.PausedProcess, error) {
	var found []record.PausedProcess
	for _, process := range processes {
		if !process.Alive() {
			continue
		}
		switch state, err := cuda.StateOf(process.PID); {
		case !process.Alive():
		case err != nil:
			return nil, fmt.Errorf("pid %d: %w", process.PID, err)
		case state == cuda.Failed:
			return nil, fmt.Errorf("pid %d: %w", process.PID, errLost)
		case slices.Contains(states, state):
			found = append(found, process)
		}
	}
	return found, nil
}

// checkNotStopped refuses a process that is stopped, as by Ctrl-Z. A thread of its own does the work, so any call would hang, even that for its state.
func checkNotStopped(processes []record.PausedProcess) error {
	for _, process := range processes {
		if process.Alive() && isStopped(process.ID) {
			return fmt.Errorf("pid %d is stopped", process.PID)
		}
	}
	return nil
}
