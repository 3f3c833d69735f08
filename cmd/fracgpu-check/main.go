// Command fracgpu-check tries the fracgpud and fracgpuctl beside it on this host's real GPUs, and prints a report.
// Its `work` command is the CUDA program of that check, and of `fracgpuctl doctor --trial`.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/fracgpu/fracgpu/internal/hardwarecheck"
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
		err = hardwarecheck.Work(*memory, *duration)
	case *handsOff && *reshape >= 0:
		err = errors.New("--hands-off forbids the MIG round trip")
	default:
		err = hardwarecheck.Run(filepath.Dir(self), strings.Fields(*job), *reshape)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fracgpu-check:", err)
		os.Exit(1)
	}
}
