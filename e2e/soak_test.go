package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	randv2 "math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// scale gives the size of a test: short, or long under `make soak`.
func scale(short, long int) int {
	if os.Getenv("FRACGPU_SOAK") != "" {
		return long
	}
	return short
}

func (h *testHost) daemonPID() int {
	text, _ := os.ReadFile(h.getenv("FRACGPU_ROOT") + "/run/fracgpud.pid")
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// persist repeats a call for as long as the daemon is away or its disk is full, as a careful client does.
func persist(call func() error) error {
	for ; ; time.Sleep(20 * time.Millisecond) {
		if err := call(); status.Code(err) != codes.Unavailable && !strings.Contains(fmt.Sprint(err), "cannot write its state") {
			return err
		}
	}
}

// churn takes a lease, checks that it is its alone and that it stays, and gives it back.
func (h *testHost) churn(random *randv2.Rand, holders *sync.Map) (granted bool) {
	ctx, shares := context.Background(), []string{"1g.10gb", "2g.20gb", "3g.40gb", "1c.3g.40gb", "whole", "0.6"}
	request := &fracgpuv1.CreateLeaseRequest{Share: shares[random.IntN(len(shares))], RequestId: rand.Text()}
	var lease *fracgpuv1.Lease
	if persist(func() error {
		response, err := h.CreateLease(ctx, request)
		lease = response.GetLease()
		return err
	}) != nil {
		time.Sleep(20 * time.Millisecond)
		return false
	}
	uuid := lease.GetDevices()[0].GetUuid() // no two of these shares fit one device
	if other, held := holders.LoadOrStore(uuid, lease.GetId()); held {
		h.t.Errorf("%s was granted to %s while %s held it", uuid, lease.GetId(), other)
	}
	time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
	if state := h.run("fracgpu-sim", "state"); !strings.Contains(state, uuid) {
		h.t.Errorf("the device of lease %s is not on the hardware", lease.GetId())
	}
	if err := persist(func() error {
		found, err := h.GetLease(ctx, &fracgpuv1.GetLeaseRequest{Key: &fracgpuv1.GetLeaseRequest_Id{Id: lease.GetId()}})
		if found.GetLease().GetEndReason() != "" {
			return fmt.Errorf("it has ended: %s", found.GetLease().GetDetail())
		}
		return err
	}); err != nil {
		h.t.Errorf("lease %s is lost: %v", lease.GetId(), err)
	}
	holders.Delete(uuid)
	_ = persist(func() error {
		_, err := h.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()})
		return err
	})
	return true
}

func TestKillsUnderFaults(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--gpus", "3xA100-80GB,1xL4", "--config", "testdata/soak.yaml")
	h.background("fracgpuctl", "run", "1g.10gb", "--gpu", "0", "--", "fracgpu-sim", "work")
	h.background("fracgpuctl", "run", "12GiB", "--gpu", "3", "--", "fracgpu-sim", "work", "--busy", "50")
	jobs := func() string { return fmt.Sprint(h.hardware().GPUs[0].Processes, h.hardware().GPUs[3].Processes) }
	eventually(t, func() error {
		if strings.Contains(jobs(), "[]") {
			return fmt.Errorf("the jobs have not started")
		}
		return nil
	})
	before := jobs()

	var clients sync.WaitGroup
	var holders sync.Map
	var done atomic.Bool
	var grants atomic.Int64
	for seed := range uint64(6) {
		clients.Go(func() {
			for random := randv2.New(randv2.NewPCG(seed, 1)); !done.Load(); {
				if h.churn(random, &holders) {
					grants.Add(1)
				}
			}
		})
	}
	random, kills := randv2.New(randv2.NewPCG(7, 7)), scale(15, 1000)
	failing := []string{"nvmlDeviceCreateGpuInstanceWithPlacement", "nvmlGpuInstanceCreateComputeInstance", "nvmlGpuInstanceDestroy", "nvmlDeviceSetMigMode", "nvmlDeviceGetGpuInstances"}
	for range kills {
		card := strconv.Itoa(random.IntN(3))
		switch random.IntN(8) {
		case 0, 1:
			h.run("fracgpu-sim", "inject", "error", failing[random.IntN(len(failing))], card)
		case 2:
			h.run("fracgpu-sim", "inject", "hang", card)
		case 3:
			h.run("fracgpu-sim", "inject", "mps-kill", card)
		case 4: // no file can be written, as on a full disk
			_ = unix.Prlimit(h.daemonPID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 0, Max: unix.RLIM_INFINITY}, nil)
		}
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		h.run("sh", "-c", "fracgpu-sim inject kill-daemon && fracgpu-sim inject clear && fracgpu-sim inject restart-daemon")
	}
	done.Store(true)
	clients.Wait()
	t.Logf("%d kills, %d leases", kills, grants.Load())
	if after := jobs(); after != before || grants.Load() == 0 {
		t.Errorf("the jobs were %s and are %s, after %d leases", before, after, grants.Load())
	}
	eventually(t, func() error {
		instances := 0
		for _, card := range h.hardware().GPUs {
			instances += len(card.Instances)
		}
		if leases := h.leases(); len(leases) != 2 || instances != 1 {
			return fmt.Errorf("%d instances and these leases are left: %v", instances, leases)
		}
		return nil
	})
}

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
