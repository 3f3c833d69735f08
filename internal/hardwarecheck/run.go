// Package hardwarecheck tries fracgpu on real GPUs.
package hardwarecheck

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/fracgpu/fracgpu/internal/hostpath"
)

// Run checks the fracgpud and fracgpuctl in the folder programs, with job as the CUDA program, and prints a report.
// It changes no card but the one whose index is reshape, which is -1 for none.
func Run(programs string, job []string, reshape int) error {
	if conn, err := net.Dial("unix", hostpath.ClientSocket()); err == nil {
		conn.Close()
		return errors.New("a fracgpud is running here, and two would fight over the cards; stop it first")
	}
	dir, err := os.MkdirTemp("/tmp", "fracgpu-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t := &checker{programs: programs, dir: dir, job: job}
	t.withDaemon("hands_off: true\nmetrics: {interval: 1s}", func() {
		t.report("discovery agrees with nvidia-smi", t.compareCards)
		t.report("metrics agree with nvidia-smi", t.compareMetrics)
		t.runTrial()
	})
	if reshape >= 0 {
		t.withDaemon(fmt.Sprintf("mode: off\ndriver: {install: never}\ngpus: [{match: %d, mode: auto}]", reshape), t.runTrial)
	}
	t.report("the cards can be described", describeCards)
	if t.failed {
		return errors.New("some checks failed")
	}
	return nil
}
