package systemd

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/hostpath"
)

const service = "fracgpud.service"

// OutsideSandbox returns the words that run a command in a transient unit, to which the daemon's sandbox does not apply.
// The unit is named after its purpose. There are no words when the daemon does not run as its service, and so has no sandbox.
func (m Manager) OutsideSandbox(purpose string, env []string, properties ...string) []string {
	runner := hostpath.Program(m.Root, "systemd-run")
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	if runner == "" || !strings.Contains(string(cgroups), "/"+service) {
		return nil
	}
	words := []string{
		runner, "--quiet", "--wait", "--pipe", "--collect", "--unit=fracgpu-" + purpose + "-" + strings.ToLower(rand.Text()[:6]),
		"--property=EnvironmentFile=-/etc/default/fracgpu", // for settings such as a proxy
	}
	for _, property := range properties {
		words = append(words, "--property="+property)
	}
	for _, entry := range env {
		words = append(words, "--setenv="+entry)
	}
	return append(words, "--")
}

// RunProgram runs one of the host's own programs outside the sandbox. Its error has what the program said.
func (m Manager) RunProgram(timeout time.Duration, name string, args ...string) error {
	path := hostpath.Program(m.Root, name)
	if path == "" {
		return fmt.Errorf("%s is not installed", name)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	argv := m.OutsideSandbox(name, nil, fmt.Sprintf("RuntimeMaxSec=%d", int(timeout.Seconds())))
	argv = append(append(argv, path), args...)
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.WaitDelay = time.Second
	if said, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.500s", name, err, strings.Join(strings.Fields(string(said)), " "))
	}
	return nil
}
