package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// BenchmarkLimiter compares a lease that has the limiter with one that has none. They take turns, so that both meet the same machine.
func BenchmarkLimiter(b *testing.B) {
	h := startLimiterHost(b, "--gpus", "2xH200")
	var environments [2][]string
	for i, flag := range []string{"--no-limiter", "--no-limiter=false"} {
		h.run("fracgpuctl", "lease", "120GiB", "--isolation", "timeslice", "--name", fmt.Sprint("lease", i), flag)
		said, err := h.onLease(fmt.Sprint("lease", i), "env", "-0").Output()
		if err != nil {
			b.Fatal(err)
		}
		environments[i] = slices.DeleteFunc(strings.Split(string(said), "\x00"), func(entry string) bool { return entry == "" })
	}
	command := func(lease int, args ...string) *exec.Cmd {
		command := exec.Command(args[0], args[1:]...)
		command.Env = environments[lease]
		return command
	}

	var allocations [2]float64
	var locking float64
	for i := range environments {
		c := startClient(b, command(i, h.client)).expect("open", granted)
		_, _ = fmt.Sscan(c.ask("time"), &allocations[i], &locking)
		c.kill()
	}
	b.ReportMetric((allocations[1]-allocations[0])/locking, "allocation-in-flocks")

	var shells, crowds [2]timings
	for range 2000 {
		for i := range environments {
			shells[i].add(b, command(i, "sh", "-c", "true").Run)
		}
	}
	b.ReportMetric(shells[1].percentile(50)/shells[0].percentile(50), "x-shell")

	for range 7 {
		for i := range environments {
			var crowd []*cudaClient
			crowds[i].add(b, func() error {
				for range 200 {
					crowd = append(crowd, startClient(b, command(i, h.client)))
					crowd[len(crowd)-1].send("open\ntake plain 64")
				}
				for _, c := range crowd {
					if got := c.answer() + c.answer(); got != granted+granted {
						return fmt.Errorf("a process got %s", got)
					}
				}
				return nil
			})
			for _, c := range crowd {
				c.input.Close()
				c.kill()
			}
			h.awaitPolls(3)
		}
	}
	b.ReportMetric(crowds[1].percentile(50)/crowds[0].percentile(50), "x-200-processes")
}
