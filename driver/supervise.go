package driver

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// SuperviseArg is the first argument with which a Manager starts a copy of its own program.
const SuperviseArg = "supervise-install"

// killPatience is how long a killed process may take to go, as one does that is inside the kernel.
const killPatience = 5 * time.Second

// Supervise runs a command and returns its exit status. It kills all that the command has started if that fails,
// or if standard input closes. The Manager closes it to end an install, and the kernel does when the Manager's process dies.
func Supervise(argv []string) int {
	if len(argv) == 0 {
		fmt.Fprintln(os.Stderr, SuperviseArg, "needs a command")
		return 2
	}
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdout = os.Stdout
	command.Stderr = os.Stderr
	if err := startAsReaper(command); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = command.Process.Kill()
	}()
	if command.Wait() != nil {
		killDescendants()
	}
	return proc.ExitStatus(command.ProcessState.Sys().(syscall.WaitStatus))
}

// startAsReaper has the command's orphans become children of this process, so that none can leave its tree.
func startAsReaper(command *exec.Cmd) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	return command.Start()
}

func killDescendants() {
	for deadline := time.Now().Add(killPatience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		table, _ := proc.ReadTable()
		descendants := table.Descendants(os.Getpid())
		if len(descendants) == 0 {
			return
		}
		for _, process := range descendants {
			_ = process.Signal(syscall.SIGKILL)
		}
	}
}
