package worker

import (
	"errors"
	"log/slog"

	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/mps"
)

// Send delivers a signal. An MPS client's work is taken off the card first if the signal will end it.
func (h Host) Send(signal order.Signal) {
	process := signal.Process
	if process.ViaMPS && process.Alive() && (!signal.Checkpoint || !process.Catches(signal.Signal)) {
		daemon, err := mps.Adopt(h.mpsDir(process.Card, process.Device))
		if err == nil {
			err = daemon.Terminate(process.PID)
		}
		if err != nil {
			slog.Warn("cannot take a client off MPS before it is signalled", "pid", process.PID, "error", err)
		}
	}
	slog.Info("signalling a process", "pid", process.PID, "command", process.Command, "signal", signal.Signal.String())
	if err := process.Signal(signal.Signal); err != nil && !errors.Is(err, proc.ErrGone) {
		slog.Warn("cannot signal a process", "pid", process.PID, "error", err)
	}
}
