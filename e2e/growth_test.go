package e2e

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func TestNothingGrows(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--gpus", "2xA100-80GB", "--config", "testdata/forgetful.yaml")
	round := func(leases int) map[string]float64 {
		var clients sync.WaitGroup
		for range 8 {
			clients.Go(func() {
				for range leases / 8 {
					lease, err := h.lease("1g.10gb")
					if err == nil {
						_, err = h.ReleaseLease(t.Context(), &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()})
					}
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		clients.Wait()
		time.Sleep(time.Second)
		scrape, err := h.metrics()
		if err != nil {
			t.Fatal(err)
		}
		figures := map[string]float64{}
		for _, found := range regexp.MustCompile(`(?m)^(go_goroutines|process_open_fds|go_memstats_next_gc_bytes) (\S+)`).FindAllStringSubmatch(scrape, -1) {
			figures[found[1]], _ = strconv.ParseFloat(found[2], 64)
		}
		if info, err := os.Stat(h.getenv("FRACGPU_ROOT") + "/var/lib/fracgpu/state.db"); err == nil {
			figures["state file"] = float64(info.Size())
		}
		return figures
	}
	warm, after := round(scale(400, 5000)), round(scale(800, 95_000))
	t.Logf("warm %v, after %v", warm, after)
	for name, margin := range map[string]float64{"go_goroutines": 10, "process_open_fds": 10, "go_memstats_next_gc_bytes": 6 << 20, "state file": 2 << 20} {
		if slices.Contains([]float64{warm[name], after[name]}, 0) || after[name] > warm[name]+margin {
			t.Errorf("%s went from %v to %v", name, warm[name], after[name])
		}
	}
}
