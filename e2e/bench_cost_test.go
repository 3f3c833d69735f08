package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// BenchmarkRest reports what the daemon takes with eight cards and 56 leases, while it is only scraped every 15 s.
func BenchmarkRest(b *testing.B) {
	for _, load := range []struct {
		name, card, share string
		jobs              bool
	}{{"mig", "A100-80GB", "1g.10gb", false}, {"mps", "L4", "1/7", false}, {"mig-with-jobs", "A100-80GB", "1g.10gb", true}} {
		b.Run(load.name, func(b *testing.B) {
			h := startHost(b, "--gpus", "8x"+load.card, "--delays", "real")
			for range 56 {
				if load.jobs {
					job := h.command("fracgpuctl", "run", load.share, "--", "fracgpu-sim", "work", "--memory", "1GiB", "--for", "10m")
					if err := job.Start(); err != nil {
						b.Fatal(err)
					}
					b.Cleanup(func() { _ = job.Process.Signal(syscall.SIGTERM); _ = job.Wait() })
				} else if _, err := h.lease(load.share); err != nil {
					b.Fatal(err)
				}
			}
			eventually(b, func() error {
				if count := len(h.leases()); count < 56 {
					return fmt.Errorf("only %d leases", count)
				}
				return nil
			})
			daemon, _ := procfs.NewProc(h.daemonPID())
			time.Sleep(5 * time.Second)
			before, _ := daemon.Stat()
			began, resident := time.Now(), 0
			for second := range 60 {
				if second%15 == 0 {
					new(timings).add(b, h.scrape)
				}
				time.Sleep(time.Second)
				now, _ := daemon.Stat()
				resident = max(resident, now.ResidentMemory())
			}
			after, _ := daemon.Stat()
			b.ReportMetric(100*(after.CPUTime()-before.CPUTime())/time.Since(began).Seconds(), "%core")
			b.ReportMetric(float64(resident)/(1<<20), "peak-MiB")
		})
	}
}
