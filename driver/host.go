package driver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/internal/hostpath"
	"github.com/fracgpu/fracgpu/systemd"
)

// jobVariable marks every process of an install, so that an operator can tell them from others.
const jobVariable = "FRACGPU_DRIVER_JOB"

// host runs the host's own programs, and logs what they say.
type host struct {
	root, dir string
	log       io.Writer
}

func (h host) exists(path string) bool {
	_, err := os.Stat(filepath.Join(h.root, path))
	return err == nil
}

func (h host) find(program string) string { return hostpath.Program(h.root, program) }

func (h host) kernel() string {
	return cmp.Or(readText(h.root, "proc/sys/kernel/osrelease"), readText("/proc/sys/kernel/osrelease"))
}

// run runs a program of the host, or a path, under Supervise. After a failure nothing that it started is left.
func (h host) run(ctx context.Context, program string, args ...string) error {
	path := program
	if !filepath.IsAbs(program) {
		path = h.find(program)
	}
	if path == "" {
		return blocked("%s is not installed", program)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fmt.Fprintf(h.log, "%s $ %s %s\n", time.Now().Format(time.RFC3339), program, strings.Join(args, " "))

	env := []string{jobVariable + "=" + h.dir, "TMPDIR=" + h.dir, "DEBIAN_FRONTEND=noninteractive"}
	ownUnit := systemd.Manager{Root: h.root}.OutsideSandbox("driver-install", env, "WorkingDirectory="+h.dir)
	argv := slices.Concat(ownUnit, []string{self, SuperviseArg, path}, args)
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env = slices.Concat(os.Environ(), env, []string{"NOTIFY_SOCKET="})
	command.Dir = h.dir
	command.Stdout = h.log
	command.Stderr = h.log
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := command.StdinPipe()
	if err != nil {
		return err
	}
	command.Cancel = lifeline.Close
	command.WaitDelay = 2 * killPatience
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s failed: %w", filepath.Base(program), cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// check looks for what would make an install fail, and that only the operator can mend.
func (h host) check(ours bool) error {
	secureBoot, _ := os.ReadFile(filepath.Join(h.root, "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"))
	switch {
	case h.exists("sys/module/nouveau"):
		return blockedError{reboot: true, message: "nouveau holds the card; write `blacklist nouveau` to /etc/modprobe.d/nouveau.conf, " +
			"run `update-initramfs -u` or `dracut -f`, and reboot"}
	case len(secureBoot) > 0 && secureBoot[len(secureBoot)-1] == 1:
		return blocked("Secure Boot is on, so the kernel would refuse the unsigned module; turn it off, or install the driver yourself with a key enrolled by mokutil")
	case !ours && (h.exists("sys/module/nvidia") || h.find("nvidia-smi") != ""):
		return blocked("another NVIDIA driver is installed and does not work with this vGPU; remove it " +
			"(`nvidia-uninstall`, or purge its packages) and run `fracgpuctl driver install`")
	}
	return nil
}

func (h host) checkSpace(installerBytes int64) error {
	needed := 5*installerBytes + 64<<20 // the file, its unpacked form and the build
	var stat unix.Statfs_t
	if unix.Statfs(h.dir, &stat) == nil && int64(stat.Bavail)*stat.Bsize < needed {
		return blocked("%s has %d MiB free and the install needs %d; free some space", h.dir, int64(stat.Bavail)*stat.Bsize>>20, needed>>20)
	}
	return nil
}

const gridd = "nvidia-gridd"

// startGridd starts the licence daemon. One driver release came without its unit.
func (h host) startGridd(ctx context.Context) error {
	switch {
	case !h.exists("run/systemd/system"):
		return h.run(ctx, gridd)
	case h.run(ctx, "systemctl", "enable", "--now", gridd+".service") == nil:
		return nil
	}
	return h.run(ctx, "systemd-run", "--unit="+gridd, "--collect", "--property=Type=forking", h.find(gridd))
}

func readText(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}
