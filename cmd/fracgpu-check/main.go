// Command fracgpu-check tries the fracgpud and fracgpuctl beside it on this host's real GPUs, and prints a report.
// Its `work` command is the CUDA program of that check, and of `fracgpuctl doctor --trial`.
package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/fracgpu/fracgpu/internal/hostpath"
)

func main() {
	self, _ := os.Executable()
	handsOff := pflag.Bool("hands-off", false, "refuse any flag that would change a card; without one, nothing is changed anyway")
	reshape := pflag.Int("turn-mig-on-and-create-an-instance-on-gpu", -1, "also do the MIG round trip on the card of this `index`, which you own; it may be reset")
	job := pflag.String("job", self+" work", "the CUDA program")
	memory, duration := pflag.String("memory", "", "for work"), pflag.Duration("for", time.Second, "for work")
	_, _ = pflag.CommandLine.MarkHidden("memory"), pflag.CommandLine.MarkHidden("for")
	pflag.Lookup("turn-mig-on-and-create-an-instance-on-gpu").DefValue = "0" // so that the help shows no -1
	pflag.Parse()

	var err error
	switch {
	case pflag.Arg(0) == "work":
		err = work(*memory, *duration)
	case *handsOff && *reshape >= 0:
		err = errors.New("--hands-off forbids the MIG round trip")
	default:
		err = run(filepath.Dir(self), strings.Fields(*job), *reshape)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fracgpu-check:", err)
		os.Exit(1)
	}
}

func run(programs string, job []string, reshape int) error {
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
