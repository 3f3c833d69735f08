package proc

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

func TestAReusedPidIsNeverSignalled(t *testing.T) {
	child := exec.Command("sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Process.Kill() })
	info, err := Find(child.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	table, err := ReadTable()
	if err != nil || !slices.ContainsFunc(table.Descendants(os.Getpid()), func(i Info) bool { return i.ID == info.ID }) {
		t.Fatalf("the child is not among our descendants (%v)", err)
	}

	earlierHolder := ID{PID: info.PID, Start: info.Start - 1}
	if err := earlierHolder.Signal(syscall.SIGKILL); !errors.Is(err, ErrGone) {
		t.Fatalf("signalling an earlier holder of the pid: %v", err)
	}
	if err := info.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	_ = child.Wait()
	if got := child.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != syscall.SIGTERM {
		t.Errorf("the child ended by %v", got)
	}
	if info.Alive() {
		t.Error("an ended process counts as alive")
	}
}
