package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var crashMark = regexp.MustCompile(`DATA RACE|\ngoroutine |a fault in fracgpud`)

// findCrash returns the first crash in a daemon's log, with what led to it. A long log's end, which a failed test shows, may be hours later.
func findCrash(log []byte) error {
	const before, after = 32 << 10, 32 << 10
	at := crashMark.FindIndex(log)
	if at == nil {
		return nil
	}
	return fmt.Errorf("the daemon crashed:\n%s\n(end of the crash)", log[max(0, at[0]-before):min(len(log), at[0]+after)])
}

func (h *simHost) logPath() string {
	return filepath.Join(h.getenv("FRACGPU_ROOT"), "var/log/fracgpud.log")
}

// watchForCrashes returns a function that looks at what the daemon has logged since the last call. The test's cleanup shows the crash.
func (h *testHost) watchForCrashes() (hasCrashed func() bool) {
	log, err := os.Open(h.logPath())
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { log.Close() })
	return func() bool {
		added, _ := io.ReadAll(log)
		return crashMark.Match(added)
	}
}

func TestACrashIsShownFromAnywhereInALog(t *testing.T) {
	t.Parallel()
	ordinary := strings.Repeat("level=INFO msg=granted\n", 10_000)
	if err := findCrash([]byte(ordinary)); err != nil {
		t.Errorf("an ordinary log has %v", err)
	}
	for _, crash := range []string{
		"panic: no such card\n\ngoroutine 7 [running]:\nmain.main()\n",
		"WARNING: DATA RACE\nWrite at 0x00c0000 by main goroutine:\n",
		`level=ERROR msg="a fault in fracgpud was caught; please report it" error="no such card"` + "\n",
	} {
		story := "the last step\n" + crash
		if err := findCrash([]byte(ordinary + story + ordinary)); err == nil || !strings.Contains(err.Error(), story) {
			t.Errorf("%q is not shown", story)
		}
	}
}
