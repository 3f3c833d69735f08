package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Status has the lines of a thread's status file by name, of which procfs reads only some. It is empty once the thread has gone.
type Status map[string]string

// StatusOf reads the status of a thread, or of a process's first thread.
func StatusOf(thread int) Status {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	status := Status{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.TrimSpace(value)
	}
	return status
}

// IsIn reports whether the thread's state is one of those letters.
func (s Status) IsIn(states string) bool {
	return s["State"] != "" && strings.Contains(states, s["State"][:1])
}

// HasEnded is also true of a zombie.
func (s Status) HasEnded() bool { return len(s) == 0 || s.IsIn("ZX") }

// Number returns the last number of a line, which in NSpid is that of the innermost namespace.
func (s Status) Number(name string) int {
	number, _ := strconv.Atoi(s[name][strings.LastIndex(s[name], "\t")+1:])
	return number
}

// Awaits reports whether one of the signals is pending. A traced process also queues those that it ignores.
func (s Status) Awaits(signals ...syscall.Signal) bool {
	return slices.ContainsFunc(signals, func(signal syscall.Signal) bool { return s.lists("ShdPnd", signal) && !s.lists("SigIgn", signal) })
}

func (s Status) lists(name string, signal syscall.Signal) bool {
	mask, _ := strconv.ParseUint(s[name], 16, 64)
	return mask>>(signal-1)&1 == 1
}
