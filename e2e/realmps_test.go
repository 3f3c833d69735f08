package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/testneed"
)

// These tests use NVIDIA's own control daemon. Its own server exits at once without a GPU, so where
// a server has to live they give it the simulator's, which it finds on PATH under the same name.

// mpsProcesses returns the host's MPS programs that are running, by the name of each.
func (h *testHost) mpsProcesses() map[string][]int {
	processes, err := procfs.AllProcs()
	if err != nil {
		h.t.Fatal(err)
	}
	found := map[string][]int{}
	for _, process := range processes {
		argv, _ := process.CmdLine()
		env, _ := process.Environ()
		ofThisHost := slices.ContainsFunc(env, func(entry string) bool {
			return strings.HasPrefix(entry, "CUDA_MPS_LOG_DIRECTORY="+h.getenv("FRACGPU_ROOT")+"/")
		})
		if ofThisHost && len(argv) > 0 {
			name := strings.TrimPrefix(filepath.Base(argv[0]), "nvidia-cuda-mps-")
			found[name] = append(found[name], process.PID)
		}
	}
	return found
}

func (h *testHost) awaitNoMPS() {
	h.t.Helper()
	eventually(h.t, func() error {
		if left := h.mpsProcesses(); len(left) > 0 {
			return fmt.Errorf("left behind: %v", left)
		}
		return nil
	})
}

// withRealMPS runs a test for each driver, on a host in which those of NVIDIA's programs replace the simulator's.
func withRealMPS(t *testing.T, programs []string, test func(t *testing.T, h *testHost)) {
	t.Parallel()
	for _, driver := range []string{"535", "550"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			testneed.Root(t)
			unpacked := testneed.MPS(t, driver)
			h := startHost(t, "--gpus", "1xL4", "--driver", driver)
			for _, program := range programs {
				h.run("install", filepath.Join(unpacked, program), h.getenv("FRACGPU_ROOT")+"/usr/bin/")
			}
			t.Cleanup(func() { // a test that fails must not leave them running
				for _, pids := range h.mpsProcesses() {
					for _, pid := range pids {
						_ = syscall.Kill(pid, syscall.SIGKILL)
					}
				}
			})
			test(t, h)
		})
	}
}

const realControl, realServer = "usr/bin/nvidia-cuda-mps-control", "usr/sbin/nvidia-cuda-mps-server"

func (h *testHost) leaseMPS() *fracgpuv1.Lease {
	h.t.Helper()
	granted, err := h.CreateLease(context.Background(), &fracgpuv1.CreateLeaseRequest{Share: "2GiB", Isolation: "mps"})
	if err != nil {
		h.t.Fatal(err)
	}
	return granted.GetLease()
}

// askMPS gives a command to the control daemon, as a holder of the lease can.
func (h *testHost) askMPS(lease *fracgpuv1.Lease, command string) string {
	return strings.TrimSpace(h.run("env", "CUDA_MPS_PIPE_DIRECTORY="+lease.GetEnv()["CUDA_MPS_PIPE_DIRECTORY"],
		"sh", "-c", `echo "$0" | nvidia-cuda-mps-control`, command))
}

func TestRealMPSIsLaunchedAdoptedAndStopped(t *testing.T) {
	withRealMPS(t, []string{realControl}, func(t *testing.T, h *testHost) {
		lease := h.leaseMPS()
		before := h.mpsProcesses()
		if len(before["control"]) != 1 || len(before["server"]) != 1 || lease.GetDevices()[0].GetLimitEnforcedBy() != "mps" {
			t.Fatalf("processes %v, lease %v", before, lease)
		}
		if listed := h.askMPS(lease, "get_server_list"); listed != fmt.Sprint(before["server"][0]) {
			t.Errorf("it lists the servers %q, and these run: %v", listed, before)
		}

		h.run("fracgpu-sim", "inject", "restart-daemon")
		h.leases()
		h.leaseMPS()
		if after := h.mpsProcesses(); !reflect.DeepEqual(before, after) {
			t.Errorf("before the restart %v, and after it %v", before, after)
		}
		h.run("fracgpuctl", "release", "--all")
		h.awaitNoMPS()
	})
}

func TestRealMPSIsStartedAgainWhenItDies(t *testing.T) {
	withRealMPS(t, []string{realControl}, func(t *testing.T, h *testHost) {
		h.leaseMPS()
		for _, victim := range []string{"server", "control"} {
			before := h.mpsProcesses()
			if err := syscall.Kill(before[victim][0], syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			eventually(t, func() error {
				now := h.mpsProcesses()
				enforcer := h.leases()[0].GetDevices()[0].GetLimitEnforcedBy()
				if len(now["control"]) != 1 || len(now["server"]) != 1 || now["server"][0] == before["server"][0] || enforcer != "mps" {
					return fmt.Errorf("after the %s of %v died: %v, held by %s", victim, before, now, enforcer)
				}
				return nil
			})
		}
	})
}

func TestRealMPSIsCleanedUp(t *testing.T) {
	withRealMPS(t, []string{realControl}, func(_ *testing.T, h *testHost) {
		h.leaseMPS()
		h.run("fracgpu-sim", "inject", "kill-daemon")
		h.run("fracgpud", "--clean-up")
		h.awaitNoMPS()
	})
}

func TestRealMPSRunsItsServerAsTheTenant(t *testing.T) {
	withRealMPS(t, []string{realControl}, func(t *testing.T, h *testHost) {
		h.run("setpriv", "--reuid=4001", "--regid=4001", "--clear-groups", "fracgpuctl", "lease", "2GiB", "--isolation", "mps")
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.mpsProcesses()["server"][0]))
		if !strings.Contains(string(status), "Uid:\t4001\t4001") {
			t.Errorf("the server has:\n%s", status)
		}
	})
}

func TestNoLeaseIsHeldByARealServerThatHasDied(t *testing.T) {
	withRealMPS(t, []string{realControl, realServer}, func(t *testing.T, h *testHost) {
		for range 2 {
			granted, err := h.CreateLease(context.Background(), &fracgpuv1.CreateLeaseRequest{Share: "2GiB", Isolation: "mps"})
			if err == nil || !strings.Contains(err.Error(), "its server did not come up") {
				t.Fatalf("got %v, %v", granted, err)
			}
			h.awaitNoMPS()
		}
	})
}
