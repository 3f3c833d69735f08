package host

import (
	"fmt"
	"strconv"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// cudaCall is a call of the checkpoint API that changes a client's state.
type cudaCall struct {
	do     func(*machine.Client) machine.CUDAResult
	perGiB time.Duration // with real delays, on top of one second
}

var cudaCalls = map[string]cudaCall{
	"Lock":       {do: (*machine.Client).Lock},
	"Checkpoint": {do: (*machine.Client).Checkpoint, perGiB: 400 * time.Millisecond},
	"Restore":    {do: (*machine.Client).Restore, perGiB: 200 * time.Millisecond},
	"Unlock":     {do: (*machine.Client).Unlock},
}

// cudaFaults are by call.
type cudaFaults struct {
	failures map[string]machine.CUDAResult // the next one returns that
	hanging  map[string]bool
}

// callCUDA does the work in the host, as a thread of the client would, so that killing the caller does not undo it.
// That thread also tells the state, so no call returns while the client is stopped.
func (h *host) callCUDA(v *visitor, request control.CUDACall) (machine.CUDAResult, machine.ClientState) {
	h.Lock()
	defer h.Unlock()
	h.Calls["cuCheckpointProcess"+request.Name]++
	client := h.Client(request.PID)
	call, changesState := cudaCalls[request.Name]
	switch {
	case client == nil:
		return machine.CUDANotInitialized, 0
	case !v.root && !hasSameUser(v, client):
		return machine.CUDAOperatingSystem, 0
	case changesState && client.Busy:
		return machine.CUDAIllegalState, 0
	case changesState:
		client.Busy = true
		defer func() { client.Busy = false }()
	}
	began := time.Now()
	var takes time.Duration
	if h.options.Delays.Real && call.perGiB > 0 {
		takes = time.Second + call.perGiB*time.Duration(client.Context.MemoryMiB)/1024
	}
	for time.Since(began) < takes || h.cuda.hanging[request.Name] || proc.StatusOf(request.PID).IsIn("T") {
		if request.Timeout > 0 && time.Since(began) > request.Timeout {
			return machine.CUDANotReady, 0
		}
		h.Unlock()
		time.Sleep(10 * time.Millisecond)
		h.Lock()
		if h.Client(request.PID) != client {
			return machine.CUDAInvalidValue, 0
		}
	}
	if !changesState {
		return machine.CUDASuccess, client.State
	}
	if result, fails := h.cuda.failures[request.Name]; fails {
		delete(h.cuda.failures, request.Name)
		return result, 0
	}
	return call.do(client), 0
}

func hasSameUser(v *visitor, client *machine.Client) bool {
	caller, callerErr := v.process.UID()
	owner, ownerErr := client.Context.Process.UID()
	return callerErr == nil && ownerErr == nil && caller == owner
}

func checkpointFaults() []fault {
	onCall := func(set func(h *host, args []string) error) func(*host, []string) error {
		return func(h *host, args []string) error {
			if _, known := cudaCalls[args[0]]; !known {
				return fmt.Errorf("%q is not one of Lock, Checkpoint, Restore, Unlock", args[0])
			}
			h.Lock()
			defer h.Unlock()
			return set(h, args)
		}
	}
	return []fault{
		{usage: "cuda-error CALL CODE", help: "the next Lock, Checkpoint, Restore or Unlock of a process fails with that code", onHost: onCall(func(h *host, args []string) error {
			code, err := strconv.Atoi(args[1])
			if err == nil {
				h.cuda.failures[args[0]] = machine.CUDAResult(code)
			}
			return err
		})},
		{usage: "cuda-hang CALL", help: "those calls hang", onHost: onCall(func(h *host, args []string) error {
			h.cuda.hanging[args[0]] = true
			return nil
		})},
		{usage: "cuda-go-on CALL", help: "they go on", onHost: onCall(func(h *host, args []string) error {
			delete(h.cuda.hanging, args[0])
			return nil
		})},
		{usage: "free-memory SIZE", help: "the host has only so much memory free", onHost: func(h *host, args []string) (err error) {
			h.Lock()
			defer h.Unlock()
			if h.FreeMemoryMiB, err = share.ParseSize(args[0]); err != nil {
				return err
			}
			return h.WriteTree()
		}},
	}
}
