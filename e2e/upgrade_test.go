package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/testneed"
)

const release1 = "7145c1aa662c348d3199a4aa41f59bf0be96a0dd"

// buildRelease builds a release's daemon and client from the repository's history, and returns their folder.
func buildRelease(t *testing.T, commit string) string {
	testneed.Commit(t, commit)
	source, programs := t.TempDir(), t.TempDir()
	build := exec.Command("sh", "-ec", `git -C .. archive "$0" | tar -x -C "$1"; cd "$1"
		go build -trimpath -o "$2" ./cmd/fracgpud ./cmd/fracgpuctl`, commit, source, programs)
	if said, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, said)
	}
	return programs
}

func TestAnUpgradeFromRelease1KeepsLiveLeases(t *testing.T) {
	t.Parallel()
	old := buildRelease(t, release1)
	for _, driver := range []string{"580", "615"} {
		t.Run(driver, func(t *testing.T) { upgradeUnderLeases(t, old, driver) })
	}
}

func upgradeUnderLeases(t *testing.T, old, driver string) {
	h := startHost(t, "--gpus", "A100-80GB,3xL4", "--driver", driver)
	h.run("fracgpu-sim", "inject", "kill-daemon")
	h.run("sh", "-c", `rm -r "$FRACGPU_ROOT/var/lib/fracgpu"`)
	daemon := h.command(old + "/fracgpud")
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	stopOld := sync.OnceFunc(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
	})
	defer stopOld()
	h.leases()

	oldCtl := old + "/fracgpuctl"
	h.run(oldCtl, "run", "1g.10gb", "--name", "past", "--", "true")
	h.run(oldCtl, "lease", "3g.40gb", "--name", "kept", "--ttl", "3h")
	h.run(oldCtl, "lease", "whole", "--gpu", "3")
	h.run(oldCtl, "drain", "3")
	var jobs []*exec.Cmd
	for _, request := range []string{"2g.20gb", "4GiB --isolation mps --gpu 1", "4GiB --isolation timeslice --gpu 2"} {
		job := h.command(slices.Concat([]string{oldCtl, "run"}, strings.Fields(request), []string{"--", "fracgpu-sim", "work"})...)
		if err := job.Start(); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = job.Process.Signal(syscall.SIGTERM) }()
		jobs = append(jobs, job)
	}
	before := h.awaitLeases(5, 3)
	hardware := h.hardware().GPUs

	stopOld()
	h.run("fracgpu-sim", "inject", "restart-daemon")
	after := h.awaitLeases(5, 3)
	// Release 1 does not report these two.
	for _, lease := range before {
		lease.Count = 1
		lease.Devices[0].LimitMib = lease.GetDevices()[0].GetMemoryMib()
	}
	if difference := cmp.Diff(before, after, protocmp.Transform(), protocmp.IgnoreFields(&fracgpuv1.Device{}, "utilization"),
		protocmp.IgnoreFields(&fracgpuv1.Lease{}, "env", "env_defaults", "sizing")); difference != "" {
		t.Errorf("the leases changed:\n%s", difference)
	}
	for i, lease := range after {
		for _, name := range []string{"CUDA_VISIBLE_DEVICES", "CUDA_MPS_PIPE_DIRECTORY", "FRACGPU_LEASE_KEY"} {
			if lease.GetEnv()[name] != before[i].GetEnv()[name] {
				t.Errorf("%s of %s changed", name, lease.GetShare())
			}
		}
	}
	if difference := cmp.Diff(hardware, h.hardware().GPUs); difference != "" {
		t.Errorf("the cards changed:\n%s", difference)
	}
	for command, want := range map[string]string{"status": "DRAINED", "usage": "past", "history": "granted", "lease 2GiB --isolation mps --gpu 1": "GPU 1"} {
		if said := h.run(append([]string{oldCtl}, strings.Fields(command)...)...); !strings.Contains(said, want) {
			t.Errorf("%s lacks %q:\n%s", command, want, said)
		}
	}

	// The new daemon also undoes what the old one did.
	h.run(oldCtl, "release", "--all")
	for _, job := range jobs {
		_ = job.Wait()
	}
	h.awaitLeases(0, 0)
	h.run("fracgpu-sim", "inject", "kill-daemon")
	h.run("fracgpud", "--clean-up")
	if state := h.run("fracgpu-sim", "state"); regexp.MustCompile(`"mig_enabled": true|exclusive|"pid"`).MatchString(state) {
		t.Errorf("left behind:\n%s", state)
	}
}

// awaitLeases waits for so many active leases, with so many processes among them.
func (h *testHost) awaitLeases(active, processes int) (leases []*fracgpuv1.Lease) {
	h.t.Helper()
	eventually(h.t, func() error {
		leases = h.leases()
		seen := 0
		for _, lease := range leases {
			if lease.GetState() != "active" {
				return fmt.Errorf("not active: %v", lease)
			}
			seen += len(lease.GetProcesses())
		}
		if len(leases) != active || seen != processes {
			return fmt.Errorf("%d leases with %d processes", len(leases), seen)
		}
		return nil
	})
	slices.SortFunc(leases, func(a, b *fracgpuv1.Lease) int { return strings.Compare(a.GetId(), b.GetId()) })
	return leases
}
