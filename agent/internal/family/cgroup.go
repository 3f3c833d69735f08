package family

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/systemd"
)

const groupPrefix = "fracgpu-lease-"

// Cgroups makes and removes the cgroups of leases.
type Cgroups struct {
	Root  string
	Links string // holds a link to each cgroup that is ours to remove, so that a later daemon finds it too
}

// Made lists the leases that have a cgroup of our making.
func (c Cgroups) Made() []string {
	entries, _ := os.ReadDir(c.Links)
	var leases []string
	for _, entry := range entries {
		leases = append(leases, entry.Name())
	}
	return leases
}

// Remove removes an ended lease's cgroup, unless something is still in it.
func (c Cgroups) Remove(lease string) {
	link := filepath.Join(c.Links, lease)
	if dir, err := os.Readlink(link); err == nil && filepath.Base(dir) == groupPrefix+lease && len(pidsIn(dir)) == 0 && os.RemoveAll(dir) == nil {
		_ = os.Remove(link)
	}
}

// Confine moves a process into a cgroup of the lease's own, and returns that cgroup's folder.
// It returns "" on a host without cgroup v2.
func (c Cgroups) Confine(ctx context.Context, lease ledger.LeaseView, process proc.ID) (string, error) {
	mount := filepath.Join(c.Root, "sys/fs/cgroup")
	current, err := cgroupOf(process)
	if err != nil {
		return "", err
	}
	_, statErr := os.Stat(filepath.Join(mount, "cgroup.controllers"))
	unified := statErr == nil

	// A scope takes the process out of its unit. That must not free a service or a container from the limits put on it.
	if manager := (systemd.Manager{Root: c.Root}); manager.Running() && (lease.Owner.UID == 0 || current == "/" || strings.HasPrefix(current, "/user.slice/")) {
		scope := systemd.Scope{Name: groupPrefix + lease.ID + ".scope", Description: "fracgpu lease " + lease.ID, Slice: sliceOf(current), PID: process.PID}
		for _, node := range lease.Nodes() {
			scope.Devices = append(scope.Devices, fmt.Sprintf("/dev/char/%d:%d", node.Major, node.Minor))
		}
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		if err := manager.StartScope(ctx, scope); err != nil || !unified {
			return "", err
		}
		if current, err = cgroupOf(process); err != nil || filepath.Base(current) != scope.Name {
			return "", err
		}
		return filepath.Join(mount, current), nil
	}
	if !unified {
		return "", nil
	}
	dir := filepath.Join(mount, current, groupPrefix+lease.ID)
	_ = os.Remove(filepath.Join(c.Links, lease.ID))
	if err := cmp.Or(os.MkdirAll(c.Links, 0o700), os.Symlink(dir, filepath.Join(c.Links, lease.ID)), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), fmt.Appendln(nil, process.PID), 0o644); err != nil {
		return "", err
	}
	return dir, nil
}

func cgroupOf(process proc.ID) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process.PID))
	if err != nil || !process.Alive() {
		return "", proc.ErrGone
	}
	for line := range strings.Lines(string(text)) {
		if path, unified := strings.CutPrefix(strings.TrimSpace(line), "0::"); unified {
			return filepath.Clean(path), nil
		}
	}
	return "/", nil
}

// sliceOf returns the innermost of the system manager's slices in a cgroup path.
func sliceOf(cgroup string) string {
	slice := ""
	for part := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		if !strings.HasSuffix(part, ".slice") {
			break
		}
		slice = part
	}
	return slice
}

// pidsIn lists the processes in a cgroup and in those below it.
func pidsIn(cgroup string) []int {
	var pids []int
	text, _ := os.ReadFile(filepath.Join(cgroup, "cgroup.procs"))
	for word := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	// A folder with two links has none below it, which spares listing a cgroup's many files.
	if info, err := os.Stat(cgroup); err != nil || info.Sys().(*syscall.Stat_t).Nlink == 2 {
		return pids
	}
	entries, _ := os.ReadDir(cgroup)
	for _, entry := range entries {
		if entry.IsDir() {
			pids = append(pids, pidsIn(filepath.Join(cgroup, entry.Name()))...)
		}
	}
	return pids
}
