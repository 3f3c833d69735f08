// Package checkpoint pauses processes and brings them back, through CUDA's checkpoint API.
//
// The daemon never loads libcuda. It starts its own program again as a helper for each order, so a call that hangs costs only that helper.
// A helper outlives a daemon that is killed, and the next one for the same lease waits for it.
package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// The first arguments under which the daemon's program is something else.
const (
	helperArgument    = "checkpoint-helper"
	throwawayArgument = "checkpoint-throwaway"
	tracerArgument    = "checkpoint-tracer"
)

const programName = "fracgpu-pause"

// errand is what a helper reads on its standard input.
type errand struct {
	order.Checkpoint
	Folders
}

// Folders are the daemon's.
type Folders struct{ Root, RunDir, StateDir string }

// timeout is ten times what has been measured for the memory, and the time to prove the card.
func (e errand) timeout() time.Duration {
	return 2*time.Minute + time.Duration(record.MemoryOf(e.Processes))*5*time.Second/1024
}

func self(ctx context.Context, argument string) *exec.Cmd {
	command := exec.CommandContext(ctx, "/proc/self/exe", argument)
	command.Args[0] = programName
	return command
}

// Run carries out an order in a helper.
func Run(folders Folders, next order.Checkpoint) order.CheckpointResult {
	result := order.CheckpointResult{Lease: next.Lease}
	if len(next.Processes) == 0 {
		return result
	}
	e := errand{Checkpoint: next, Folders: folders}
	ctx, cancel := context.WithTimeout(context.Background(), e.timeout())
	defer cancel()
	input, _ := json.Marshal(e)
	helper := self(ctx, helperArgument)
	helper.Stdin = bytes.NewReader(input)
	helper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	helper.WaitDelay = time.Second
	output, err := helper.Output()
	if err == nil {
		err = json.Unmarshal(output, &result)
	}
	if ctx.Err() != nil {
		result.Problem = fmt.Sprintf("CUDA has not answered within %s", e.timeout())
	} else if err != nil {
		result.Problem = fmt.Sprintf("the helper has failed (%v)", err)
	}
	return result
}

// Main is the helper, its throwaway process or a tracer, if the arguments say so.
func Main(args []string) (status int, isHelper bool) {
	var err error
	switch {
	case len(args) != 1:
		return 0, false
	case args[0] == helperArgument:
		err = help()
	case args[0] == throwawayArgument:
		err = holdMemory()
	case args[0] == tracerArgument:
		err = trace()
	default:
		return 0, false
	}
	if err != nil {
		fmt.Println(err)
		return 1, true
	}
	return 0, true
}

// IsThrowaway reports whether that is the command line of the process on which a card is proved.
func IsThrowaway(arguments []string) bool {
	return len(arguments) == 2 && arguments[1] == throwawayArgument
}

func help() error {
	var e errand
	if err := json.NewDecoder(os.Stdin).Decode(&e); err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)
	// The daemon that would end a helper that hangs may be gone, and the next one's helper waits for this one.
	time.AfterFunc(e.timeout(), func() { os.Exit(1) })
	result := order.CheckpointResult{Lease: e.Lease}
	if err := e.do(); err != nil {
		result.Problem = err.Error()
		result.NotTried = errors.Is(err, errNotNow)
		result.Fatal = errors.Is(err, errLost)
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
