package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	randv2 "math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

var soakKills = flag.Int("kills", 10_000, "how often the soak kills the daemon")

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
	request := &fracgpuv1.CreateLeaseRequest{Share: shares[random.IntN(len(shares))], RequestId: rand.Text(), Model: "A100"}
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
	if _, err := h.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()}); api.Reason(err) == "STORAGE_ERROR" {
		found, _ := h.GetLease(ctx, &fracgpuv1.GetLeaseRequest{Key: &fracgpuv1.GetLeaseRequest_Id{Id: lease.GetId()}})
		if found.GetLease().GetEndReason() != "" {
			h.t.Errorf("the release of lease %s failed, and took effect", lease.GetId())
		}
	}
	_ = persist(func() error {
		_, err := h.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()})
		return err
	})
	return true
}

// startLastingJobs starts work that must outlive the soak: two runs, a run in a run, and two bystanders that have no lease.
func (h *testHost) startLastingJobs() (processes func() string) {
	h.background("fracgpuctl", "run", "1g.10gb", "--gpu", "0", "--", "fracgpu-sim", "work", "--busy", "1")
	h.background("fracgpuctl", "run", "12GiB", "--gpu", "3", "--", "fracgpu-sim", "work", "--busy", "1")
	h.background("fracgpuctl", "run", "1GiB", "--gpu", "4", "--", "fracgpuctl", "run", "4GiB", "--gpu", "4", "--", "fracgpu-sim", "work", "--memory", "3GiB", "--busy", "1")
	eventually(h.t, func() error {
		if leases := h.leases(); len(leases) != 4 {
			return fmt.Errorf("the runs have %v", leases)
		}
		return nil
	})
	for range 2 {
		h.background("env", "CUDA_VISIBLE_DEVICES="+h.hardware().GPUs[4].UUID, "fracgpu-sim", "work", "--memory", "2GiB", "--busy", "1")
	}
	eventually(h.t, func() error {
		if cards := h.hardware().GPUs; len(cards[0].Processes)+len(cards[3].Processes)+len(cards[4].Processes) != 5 {
			return errors.New("the jobs have not started")
		}
		return nil
	})
	return func() string {
		cards := h.hardware().GPUs
		return fmt.Sprint(cards[0].Processes, cards[3].Processes, cards[4].Processes)
	}
}

// nestRuns runs a job beside the bystanders that is too large for its outer lease. It may fail to start, but must not be ended.
func (h *testHost) nestRuns() (ran bool) {
	command := h.command("fracgpuctl", "run", "1GiB", "--gpu", "4", "--", "fracgpuctl", "run", "4GiB", "--gpu", "4", "--",
		"fracgpu-sim", "work", "--memory", "3GiB", "--busy", "1", "--for", "1s")
	said, err := command.CombinedOutput()
	if err != nil && command.ProcessState.ExitCode() != 125 {
		h.t.Errorf("a nested run ended with %v: %s", err, said)
	}
	time.Sleep(200 * time.Millisecond)
	return err == nil
}

func TestKillsUnderFaults(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--gpus", "3xA100-80GB,7xL4", "--config", "testdata/soak.yaml")
	jobs := h.startLastingJobs()
	before := jobs()
	features := newFeatures(h)

	var clients sync.WaitGroup
	var holders sync.Map
	var done atomic.Bool
	var grants, nested atomic.Int64
	for seed := range uint64(6) {
		clients.Go(func() {
			for random := randv2.New(randv2.NewPCG(seed, 1)); !done.Load(); {
				if h.churn(random, &holders) {
					grants.Add(1)
				}
			}
		})
	}
	clients.Go(func() {
		for !done.Load() {
			if h.nestRuns() {
				nested.Add(1)
			}
		}
	})
	for seed, use := range features.all() {
		clients.Go(func() {
			for random := randv2.New(randv2.NewPCG(uint64(seed), 2)); !done.Load(); time.Sleep(20 * time.Millisecond) {
				use(random)
			}
		})
	}
	faults := &faults{testHost: h, random: randv2.New(randv2.NewPCG(7, 7)), counts: map[string]int{}, repairs: &features.repairs, fullDisks: &features.fullDisks}
	kills, hasCrashed := 0, h.watchForCrashes()
	for ; kills < scale(25, *soakKills) && !t.Failed() && !hasCrashed(); kills++ {
		if faults.injectAndKill(); kills%500 == 499 {
			t.Logf("%d kills by %s", kills+1, time.Now().Format(time.TimeOnly))
		}
	}
	done.Store(true)
	clients.Wait()
	t.Logf("%d kills, %d leases, %d nested runs, %v", kills, grants.Load(), nested.Load(), faults.counts)
	features.finish()
	eventually(t, func() error {
		if after := jobs(); after != before || grants.Load() == 0 {
			return fmt.Errorf("the jobs were %s and are %s, after %d leases", before, after, grants.Load())
		}
		instances := 0
		for _, card := range h.hardware().GPUs {
			instances += len(card.Instances)
		}
		if leases := h.leases(); len(leases) != 4 || instances != 1 {
			return fmt.Errorf("%d instances and these leases are left: %v", instances, leases)
		}
		return nil
	})
}
