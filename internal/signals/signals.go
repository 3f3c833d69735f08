// Package signals lets a program that runs a command stand in for it: signals reach the command as they would have, and end both alike.
package signals

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// relayed are the signals that a user or a program sends to tell a process something.
var relayed = []syscall.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
	syscall.SIGALRM, syscall.SIGABRT, syscall.SIGWINCH,
}

// ignoredAtStart is read before this program changes anything.
//
// Go replaces the handler of most signals before main runs, and remembers only of SIGHUP and SIGINT that they were ignored.
// A shell that starts a command in the background ignores SIGQUIT together with SIGINT.
var ignoredAtStart = map[syscall.Signal]bool{
	syscall.SIGHUP:  signal.Ignored(syscall.SIGHUP),
	syscall.SIGINT:  signal.Ignored(syscall.SIGINT),
	syscall.SIGQUIT: signal.Ignored(syscall.SIGINT),
}

// WasIgnored reports whether this process is known to have been started with the signal ignored, as under nohup.
func WasIgnored(s syscall.Signal) bool {
	return ignoredAtStart[s]
}

// KeepIgnored ignores the signals again that this process was started with ignored. Its children then ignore them too.
func KeepIgnored() {
	for _, s := range relayed {
		if WasIgnored(s) {
			signal.Ignore(s)
		}
	}
}

// Die ends this process by the signal. A shell that runs it in a loop stops at Ctrl-C only if it is seen to die so.
// It returns only where the kernel does not allow that, as for the first process of a container.
func Die(s syscall.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a core of this process would overwrite the command's
	// os/signal can only give a signal back to Go's own handler, which prints the goroutines for some and drops others.
	var defaultAction [4]uint64
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
}
