package e2e

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// faults is what the soak does to its host.
type faults struct {
	*testHost
	random    *rand.Rand
	counts    map[string]int
	repairs   *atomic.Int64
	fullDisks *atomic.Int64
}

func (f *faults) injectAndKill() {
	failing := []string{
		"nvmlDeviceCreateGpuInstanceWithPlacement", "nvmlGpuInstanceCreateComputeInstance", "nvmlGpuInstanceDestroy", "nvmlDeviceSetMigMode", "nvmlDeviceGetGpuInstances",
	}
	kinds := []string{"error", "error", "hang", "mps-kill", "full disk", "half-written configuration", "damaged page", "none", "none", "none"}
	kind := kinds[f.random.IntN(len(kinds))]
	f.counts[kind]++
	card := strconv.Itoa(f.random.IntN(3))
	pause := time.Duration(f.random.IntN(150)) * time.Millisecond
	switch kind {
	case "error":
		f.run("fracgpu-sim", "inject", "error", failing[f.random.IntN(len(failing))], card)
	case "hang", "mps-kill":
		f.run("fracgpu-sim", "inject", kind, card)
	case "full disk":
		f.fullDisks.Add(1)
		_ = unix.Prlimit(f.daemonPID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 0, Max: unix.RLIM_INFINITY}, nil)
	case "half-written configuration":
		f.rewriteConfigSlowly(3 * pause)
		pause = 0
	}
	if f.random.IntN(8) == 0 {
		pause += time.Second // so that some long steps get through undisturbed
	}
	time.Sleep(pause)
	// With a full disk, a crash leaves nothing in the log.
	if err := unix.Kill(f.daemonPID(), 0); err != nil {
		f.t.Errorf("the daemon has exited by itself, under the fault %q: %v", kind, err)
	}
	f.run("sh", "-c", "fracgpu-sim inject kill-daemon && fracgpu-sim inject clear")
	if kind == "damaged page" {
		f.damagePage()
	}
	f.run("fracgpu-sim", "inject", "restart-daemon")
}

// rewriteConfigSlowly stops at a random byte. The rule in the file's last line must hold meanwhile.
func (f *faults) rewriteConfigSlowly(pause time.Duration) {
	path := f.getenv("FRACGPU_ROOT") + "/etc/fracgpu/config.yaml"
	content, _ := os.ReadFile(path)
	file, err := os.Create(path)
	if err != nil {
		f.t.Fatal(err)
	}
	defer file.Close()
	cut := f.random.IntN(len(content))
	_, _ = file.Write(content[:cut])
	time.Sleep(pause)
	_, err = f.CreateLease(f.t.Context(), &fracgpuv1.CreateLeaseRequest{Share: "1GiB", DryRun: true, Ttl: durationpb.New(48 * time.Hour)})
	if reason := api.Reason(err); reason != "TTL_TOO_LONG" && (err == nil || reason != "") {
		f.t.Errorf("with %d bytes of the configuration written, a long lease got: %v", cut, err)
	}
	_, _ = file.Write(content[cut:])
}

// damagePage overwrites a meta page, the list of free pages, or a page of the history or of jobs, and repairs the file if it must.
// A page with leases is spared: it may hold the only copy of one, and the store's own test has the repair name that.
func (f *faults) damagePage() {
	path := f.getenv("FRACGPU_ROOT") + "/var/lib/fracgpu/state.db"
	content, _ := os.ReadFile(path)
	pages := slices.Collect(slices.Chunk(content, os.Getpagesize()))
	victims := [][]byte{pages[f.random.IntN(2)]}
	if f.random.IntN(2) == 0 {
		const flagsAt, freelistFlag = 8, 0x10
		for _, page := range pages {
			hasRecords := bytes.Contains(page, []byte(`"grants"`)) || bytes.Contains(page, []byte(`"uuid"`))
			if !hasRecords && (page[flagsAt] == freelistFlag || bytes.Contains(page, []byte(`"kind":`))) {
				victims = append(victims, page)
			}
		}
	}
	clear(victims[f.random.IntN(len(victims))])
	if err := os.WriteFile(path, content, 0o600); err != nil {
		f.t.Fatal(err)
	}
	if !strings.Contains(f.run("fracgpud", "--repair", "--yes"), "are whole") {
		f.counts["repair"]++
		f.repairs.Add(1)
	}
	kept, _ := filepath.Glob(path + ".damaged-*")
	for _, file := range kept {
		_ = os.Remove(file)
	}
}
