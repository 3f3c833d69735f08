package proc

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAWatchSeesAnExitAndNeverAReusedPID(t *testing.T) {
	child := exec.Command("sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	info, _ := Find(child.Process.Pid)
	var watch Watch
	for range 2 {
		if !watch.Alive(info.ID) || watch.Alive(ID{info.PID, info.Start + 1}) {
			t.Fatal("it does not tell the process from an earlier one of that pid")
		}
	}
	_ = child.Process.Kill()
	if err := unix.Waitid(unix.P_PID, info.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	if watch.Alive(info.ID) || len(watch.pidfds) > 0 {
		t.Error("a zombie is alive, or keeps its descriptor")
	}
}

func TestAWatchLetsGoOfWhatNobodyAsksAbout(t *testing.T) {
	self, _ := Find(os.Getpid())
	var watch Watch
	watch.Alive(self.ID)
	watch.Sweep()
	if watch.Sweep(); len(watch.pidfds) > 0 {
		t.Error("it still has the descriptor")
	}
}
