package family

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// membership is where a process is in each cgroup hierarchy. Cgroup v1 has one hierarchy for each controller.
type membership struct {
	unified string // in the v2 hierarchy
	unit    string // in the hierarchy that systemd keeps its units in
	all     []string
}

func membershipOf(process proc.ID) (membership, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process.PID))
	if err != nil || !process.Alive() {
		return membership{}, proc.ErrGone
	}
	return parseMembership(string(text)), nil
}

func parseMembership(text string) membership {
	m := membership{unified: "/"}
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers, path := fields[1], filepath.Clean(fields[2])
		m.all = append(m.all, path)
		switch controllers {
		case "":
			m.unified = path
		case "name=systemd":
			m.unit = path
		}
	}
	if m.unit == "" {
		m.unit = m.unified
	}
	return m
}

// mayLeave reports whether the process may be moved to a scope. That takes it out of its cgroup in every
// hierarchy, which must not free a service, a container or a Slurm job from the limits put on it.
func (m membership) mayLeave() bool {
	for _, path := range m.all {
		if path != "/" && path != "/user.slice" && !strings.HasPrefix(path, "/user.slice/") {
			return false
		}
	}
	return true
}

// slice returns the innermost of the system manager's slices that the process is in.
func (m membership) slice() string {
	names := leadingSlices(m.unit)
	if len(names) == 0 {
		return ""
	}
	return names[len(names)-1]
}

// leadingSlices returns the slices that a cgroup path begins with.
func leadingSlices(cgroup string) []string {
	var names []string
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		if !strings.HasSuffix(name, ".slice") {
			break
		}
		names = append(names, name)
	}
	return names
}
