package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/fracgpu/fracgpu/internal/testneed"
)

func (h *testHost) cdiRegistry() *cdi.Cache {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(h.getenv("FRACGPU_ROOT")+"/run/cdi"), cdi.WithAutoRefresh(false))
	if err != nil || len(cache.GetErrors()) > 0 {
		h.t.Fatal(err, cache.GetErrors())
	}
	return cache
}

func TestAContainerStartsFromALeasesDevice(t *testing.T) {
	t.Parallel()
	runc, busybox := testneed.Program(t, "runc"), testneed.Program(t, "busybox")
	testneed.Root(t)
	h := startHost(t, "--gpus", "A30,L4")
	for _, c := range []struct{ share, check, want string }{
		{"1g.6gb", "ls -1 /dev/nvidia? /dev/nvidia-caps /usr/lib64", "/dev/nvidia0 /dev/nvidia-caps: nvidia-cap12 nvidia-cap13 /usr/lib64: libnvidia-ml.so.1"},
		{"15GiB", "ls -1 /dev/nvidia?; test -S $CUDA_MPS_PIPE_DIRECTORY/control && echo $FRACGPU_MEMORY_MIB", "/dev/nvidia1 15360"},
	} {
		lease, err := h.lease(c.share)
		if err != nil {
			t.Fatal(err)
		}
		bundle := t.TempDir()
		h.run("sh", "-c", `cd "$0" && mkdir -p rootfs/bin && cp "$1" rootfs/bin && ln -s busybox rootfs/bin/sh && ln -s busybox rootfs/bin/ls && "$2" spec`, bundle, busybox, runc)
		var spec oci.Spec
		text, _ := os.ReadFile(filepath.Join(bundle, "config.json"))
		if err := json.Unmarshal(text, &spec); err != nil {
			t.Fatal(err)
		}
		if _, err := h.cdiRegistry().InjectDevices(&spec, lease.GetCdiDevice()); err != nil {
			t.Fatal(err)
		}
		spec.Process.Terminal, spec.Process.Rlimits, spec.Process.Args = false, nil, []string{"/bin/sh", "-c", c.check}
		text, _ = json.Marshal(spec)
		if err := os.WriteFile(filepath.Join(bundle, "config.json"), text, 0o600); err != nil {
			t.Fatal(err)
		}
		said, err := exec.Command(runc, "--root", t.TempDir(), "run", "--bundle", bundle, "fracgpu-test-"+lease.GetId()).CombinedOutput()
		if got := strings.Join(strings.Fields(string(said)), " "); err != nil || got != c.want {
			t.Errorf("%s: %v: %s", c.share, err, got)
		}
	}
	h.run("fracgpuctl", "release", "--all")
	if left := h.cdiRegistry().ListDevices(); len(left) > 0 {
		t.Errorf("released leases are still devices: %v", left)
	}
}
