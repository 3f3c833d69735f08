// Package proc identifies and signals processes without ever mistaking a reused pid.
package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/fracgpu/fracgpu/internal/text"
)

// ID names one process for good, within one boot.
type ID struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"` // clock ticks after boot
}

// Info is what the kernel says of a living process.
type Info struct {
	ID
	Parent  int
	Session int
	Command string
	CPU     time.Duration // used by it, and by the children that it has waited for
}

// ErrGone means that the process has exited.
var ErrGone = errors.New("the process has exited")

// gone returns ErrGone for an error that shows the process to have exited. Any other, such as a lack of descriptors, says nothing of it.
func gone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return ErrGone
	}
	return err
}

// Read reads one of a process's files in /proc.
func Read[Content any](pid int, read func(procfs.Proc) (Content, error)) (content Content, err error) {
	process, err := procfs.NewProc(pid)
	if err == nil {
		content, err = read(process)
	}
	return content, gone(err)
}

// Find reads a living process. A zombie counts as gone.
func Find(pid int) (Info, error) {
	stat, err := Read(pid, procfs.Proc.Stat)
	if err != nil {
		return Info{}, err
	}
	// A leader that has exited while its other threads run also shows as a zombie.
	if stat.State == "X" || (stat.State == "Z" && stat.NumThreads <= 1) {
		return Info{}, ErrGone
	}
	const tick = 10 * time.Millisecond // /proc counts in these, whatever the kernel's own rate
	cpu := time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
	return Info{ID: ID{PID: pid, Start: stat.Starttime}, Parent: stat.PPID, Session: stat.Session, Command: stat.Comm, CPU: cpu}, nil
}

// Check returns nil if this very process surely runs, and ErrGone if it surely does not.
func (id ID) Check() error {
	info, err := Find(id.PID)
	if err == nil && info.ID != id {
		return ErrGone
	}
	return err
}

// Alive reports whether this very process is not known to have exited.
func (id ID) Alive() bool { return !errors.Is(id.Check(), ErrGone) }

// UID returns the process's real user id.
func (id ID) UID() (int, error) {
	status, err := Read(id.PID, procfs.Proc.NewStatus)
	if err := cmp.Or(id.Check(), err); err != nil {
		return -1, err
	}
	return int(status.UIDs[0]), nil
}

// Child returns the child that this process knows by the pid, which in a container is not the pid that /proc has here.
func (id ID) Child(pid int) (ID, error) {
	isMeant := func(one Info) bool {
		status, err := Read(one.PID, procfs.Proc.NewStatus)
		pids := append([]uint64{uint64(one.PID)}, status.NSpids...) // from the outermost namespace to its own
		return one.Parent == id.PID && err == nil && int(pids[len(pids)-1]) == pid
	}
	if same, err := Find(pid); err == nil && isMeant(same) {
		return same.ID, id.Check()
	}
	table, err := ReadTable()
	if index := slices.IndexFunc(table[id.PID], isMeant); index >= 0 {
		return table[id.PID][index].ID, id.Check()
	}
	return ID{}, cmp.Or(err, ErrGone)
}

// Signal sends a signal to this very process, or returns ErrGone.
func (id ID) Signal(signal syscall.Signal) error {
	if id.PID <= 1 {
		return fmt.Errorf("refusing to signal pid %d", id.PID)
	}
	// FindProcess opens a pidfd, so the process that is checked is the one that is signalled.
	process, err := os.FindProcess(id.PID)
	if err != nil {
		return gone(err)
	}
	defer func() { _ = process.Release() }()
	if err := id.Check(); err != nil {
		return err
	}
	if err := process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return ErrGone
}

// Scheduling returns how long a process's threads have run, and how long they have waited for a processor. Both are 0 if that is not known.
func Scheduling(pid int) (ran, waited time.Duration) {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if stat, err := thread.Schedstat(); err == nil {
			ran, waited = ran+time.Duration(stat.RunningNanoseconds), waited+time.Duration(stat.WaitingNanoseconds)
		}
	}
	return ran, waited
}

// Lineage returns pid and its ancestors, nearest first, as far as they live.
func Lineage(pid int) ([]Info, error) {
	const deepest = 256
	var line []Info
	for pid > 0 && len(line) < deepest {
		info, err := Find(pid)
		if err != nil {
			return line, UnlessGone(err)
		}
		line = append(line, info)
		pid = info.Parent
	}
	return line, nil
}

// UnlessGone returns the error if it means that a look has failed. A process that has exited, or that this user may not see, has nothing to show.
func UnlessGone(err error) error {
	if errors.Is(err, ErrGone) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// Table is the living processes at one moment, by parent.
type Table map[int][]Info

// ReadTable lists every process.
func ReadTable() (Table, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	table := Table{}
	for _, process := range all {
		if info, err := Find(process.PID); err == nil {
			table[info.Parent] = append(table[info.Parent], info)
		} else if UnlessGone(err) != nil {
			return nil, fmt.Errorf("listing processes: %w", err)
		}
	}
	return table, nil
}

// Descendants returns the children of pid, their children, and so on.
func (t Table) Descendants(pid int) []Info {
	found := append([]Info(nil), t[pid]...)
	// The table is not read in one instant, so pid reuse could close a loop.
	seen := map[int]bool{pid: true}
	for i := 0; i < len(found); i++ {
		if next := found[i].PID; !seen[next] {
			seen[next] = true
			found = append(found, t[next]...)
		}
	}
	return found
}

// UserName returns the name of a uid, or its number when it has none.
func UserName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}

// ExitStatus returns the number that a shell gives for how a process ended.
func ExitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Environ returns the environment that a process was started with. It is empty for one that is gone.
func Environ(pid int) ([]string, error) {
	environment, err := Read(pid, procfs.Proc.Environ)
	return environment, UnlessGone(err)
}

// Getenv returns a variable of the environment that a process was started with, or "".
func Getenv(pid int, name string) (string, error) {
	environment, err := Environ(pid)
	for _, entry := range environment {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return strings.Clone(value), nil
		}
	}
	return "", err
}

// Catches reports whether the process has a handler for the signal.
func (id ID) Catches(signal syscall.Signal) bool {
	return StatusOf(id.PID).lists("SigCgt", signal)
}

// PrintableCommand makes the name that a process chose for itself safe for terminals, logs and protobuf.
func (i Info) PrintableCommand() string { return text.Printable(i.Command) }

// Arguments returns the process's command line, or nothing if it cannot be read.
func Arguments(pid int) []string {
	arguments, _ := Read(pid, procfs.Proc.CmdLine)
	return arguments
}

// Holding returns the processes that have one of the files open.
func Holding(paths []string) []Info {
	all, _ := procfs.AllProcs()
	var holders []Info
	for _, process := range all {
		open, _ := process.FileDescriptorTargets()
		if !slices.ContainsFunc(open, func(path string) bool { return slices.Contains(paths, path) }) {
			continue
		}
		if info, err := Find(process.PID); err == nil {
			holders = append(holders, info)
		}
	}
	return holders
}

// MaxDescriptors returns how many files this process may have open.
func MaxDescriptors() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}
