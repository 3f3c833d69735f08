package host

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// children plays init for the simulated host: everything started on it stays below this process, and is reaped here.
type children struct {
	mutex   sync.Mutex
	awaited map[int]*child
}

type child struct {
	proc.ID
	done   chan struct{}
	status syscall.WaitStatus
}

func (c *child) exitStatus() int { return proc.ExitStatus(c.status) }

func (c *child) running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

func adoptOrphans() (*children, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming the reaper of the host's processes: %w", err)
	}
	c := &children{awaited: map[int]*child{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			c.reap()
		}
	}()
	return c, nil
}

func (c *children) reap() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if ended := c.awaited[pid]; ended != nil {
			ended.status = status
			close(ended.done)
			delete(c.awaited, pid)
		}
	}
}

// start runs a program. A service is kept away from the terminal's signals.
func (c *children) start(command, env []string, files []*os.File, service bool) (*child, error) {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	process, err := os.StartProcess(path, command, &os.ProcAttr{
		Env: env, Files: files, Sys: &syscall.SysProcAttr{Setsid: service, Pdeathsig: syscall.SIGKILL},
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = process.Release() }()
	info, _ := proc.Find(process.Pid)
	started := &child{ID: info.ID, done: make(chan struct{})}
	c.awaited[process.Pid] = started
	return started, nil
}

// endAll ends whatever is left on the host.
func (c *children) endAll() {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		table, _ := proc.ReadTable()
		left := table.Descendants(os.Getpid())
		if len(left) == 0 {
			c.reap()
			return
		}
		for _, process := range left {
			_ = process.Signal(syscall.SIGKILL)
		}
	}
}
