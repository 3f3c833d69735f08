package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/proc"
)

var relayed = []os.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}

// relay passes a signal on, unless the terminal has sent it to the whole foreground group already.
func relay(received syscall.Signal, send func(syscall.Signal)) {
	if received == syscall.SIGINT || received == syscall.SIGQUIT {
		if terminal, err := os.Open("/dev/tty"); err == nil {
			defer terminal.Close()
			if group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP); err == nil && group == syscall.Getpgrp() {
				return
			}
		}
	}
	send(received)
}

func exitStatusOf(state *os.ProcessState) int {
	return proc.ExitStatus(state.Sys().(syscall.WaitStatus))
}

// supervise attaches this process to a lease, runs the command once mayStart allows, and returns its status as an exitError.
// Nothing depends on it staying alive: the daemon follows the command's processes itself.
func (a *app) supervise(id string, argv []string, mayStart func() error) error {
	signals := make(chan os.Signal, 8)
	// A signal that the caller ignores, as under nohup, must stay ignored for the command.
	signal.Notify(signals, slices.DeleteFunc(slices.Clone(relayed), signal.Ignored)...)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // orphans stay descendants

	lease, err := a.attach(id, restartPatience)
	if err == nil {
		err = mayStart()
	}
	ctx, stopTelling := context.WithCancel(context.Background())
	defer stopTelling()
	teller := &teller{id: id}
	var command *exec.Cmd
	if err == nil {
		teller.follow(ctx, a)
		command = exec.Command(argv[0], argv[1:]...)
		command.Stdin, command.Stdout, command.Stderr, command.Env = os.Stdin, os.Stdout, os.Stderr, environment(lease)
		err = command.Start()
	}
	if err != nil {
		stopTelling()
		a.finish(id, teller)
		return err
	}
	go func() {
		for received := range signals {
			relay(received.(syscall.Signal), func(s syscall.Signal) { _ = command.Process.Signal(s) })
		}
	}()

	status, childrenLeft := reapUntil(command.Process.Pid)
	if childrenLeft {
		if _, err := a.attach(id, time.Second); err == nil {
			fmt.Fprintf(os.Stderr, "fracgpuctl: lease %s stays until the command's children have exited\n", id)
			return exitError{status: status}
		} else if current, err := a.getLease(ctx, id); err != nil || current.GetEndReason() == "" {
			return exitError{status: status}
		}
	}
	stopTelling()
	a.finish(id, teller)
	return exitError{status: status}
}

func (a *app) attach(id string, patience time.Duration) (*fracgpuv1.Lease, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience+30*time.Second)
	defer cancel()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		attached, err := a.client.AttachLease(ctx, &fracgpuv1.AttachLeaseRequest{Id: id})
		if lease := attached.GetLease(); err == nil && lease.GetState() != "active" {
			err = fmt.Errorf("lease %s is %s: %s", id, lease.GetState(), lease.GetDetail())
		}
		if !unavailable(err) || time.Now().After(deadline) {
			return attached.GetLease(), err
		}
	}
}

func environment(lease *fracgpuv1.Lease) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return leftOver(name, lease)
	})
	for name, value := range lease.GetEnv() {
		env = append(env, name+"="+value) // of two entries with one name, exec keeps the last
	}
	return env
}

// reapUntil reaps children until that one has exited.
func reapUntil(pid int) (status int, childrenLeft bool) {
	for options := 0; ; {
		var ended syscall.WaitStatus
		switch reaped, err := syscall.Wait4(-1, &ended, options, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil || reaped == 0:
			return status, err == nil
		case reaped == pid:
			status, options = proc.ExitStatus(ended), syscall.WNOHANG
		}
	}
}

// finish gives the lease back, and says what the daemon did to the command if the event has not arrived yet.
// If the daemon is away, it ends the lease itself when it returns.
func (a *app) finish(id string, t *teller) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	released, err := a.client.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: id, Finished: true})
	if lease := released.GetLease(); err == nil {
		if t.tell(lease.GetNote()); lease.GetEndReason() != "finished" {
			t.tell(lease.GetDetail())
		}
		a.awaitEnd(ctx, lease)
	}
}

// teller puts the lease's events on the terminal.
type teller struct {
	id    string
	mutex sync.Mutex
	told  []string
}

func (t *teller) tell(message string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if message != "" && !slices.Contains(t.told, message) {
		t.told = append(t.told, message)
		fmt.Fprintf(os.Stderr, "fracgpuctl: lease %s: %s\n", t.id, message)
	}
}

// follow tells events until ctx ends, across restarts of the daemon. It returns once the first subscription stands.
func (t *teller) follow(ctx context.Context, a *app) {
	subscribed := make(chan struct{})
	go func() {
		for announce := sync.OnceFunc(func() { close(subscribed) }); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			stream, err := a.client.WatchEvents(ctx, &fracgpuv1.WatchEventsRequest{LeaseId: t.id}, grpc.WaitForReady(true))
			if err == nil {
				_, err = stream.Header()
			}
			for announce(); err == nil; {
				var received *fracgpuv1.WatchEventsResponse
				if received, err = stream.Recv(); err == nil && ctx.Err() == nil {
					t.forget(received.GetEvent())
					t.tell(received.GetEvent().GetMessage())
				}
			}
		}
	}()
	select {
	case <-subscribed:
	case <-time.After(time.Second):
	}
}

// forget lets a message be told again when it is about something new: only the ends of a lease repeat themselves.
func (t *teller) forget(event *fracgpuv1.Event) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if event.GetKind() != "ended" {
		t.told = slices.DeleteFunc(t.told, func(message string) bool { return message == event.GetMessage() })
	}
}
