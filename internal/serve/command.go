package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/status"

	"github.com/fracgpu/fracgpu/api"
	"github.com/fracgpu/fracgpu/internal/loopback"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/starter"
)

// command is the service's command on one lease.
type command struct {
	lease   string
	process *exec.Cmd
	port    *port
	proxy   *proxy
	exited  chan struct{}
	drained chan struct{}
	ending  chan string // why the daemon ends the lease

	requests sync.WaitGroup

	// The service's mutex guards these.
	isOpen   bool // requests are passed on
	underWay int
	lastUsed time.Time
	readyAt  time.Time
	wokeIn   time.Duration
}

// start takes a lease, starts the command on it, and waits until that is ready. With an error there may still be a command to stop.
func (s *Service) start(ctx context.Context) (*command, error) {
	began := time.Now()
	s.become(api.ServiceWaking, "")
	granted, err := s.client.CreateLease(ctx, s.Lease, api.Insist(cmp.Or(s.Lease.GetWaitTimeout().AsDuration(), api.Forever)))
	if err != nil {
		cause, _, _ := strings.Cut(status.Convert(err).Message(), "\n")
		return nil, errors.New(cause)
	}
	c := &command{lease: granted.GetLease().GetId(), exited: make(chan struct{}), drained: make(chan struct{}), ending: make(chan string, 1), port: &port{}}
	c.proxy = newProxy(c.port, s.log)
	s.mutex.Lock()
	s.current = c
	nudge(s.changed)
	s.mutex.Unlock()
	if err := s.launch(c); err != nil {
		close(c.exited)
		return c, err
	}
	if err := s.awaitReady(ctx, c); err != nil {
		return c, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c.isOpen, c.readyAt, c.lastUsed, c.wokeIn = true, time.Now(), time.Now(), time.Since(began)
	return c, nil
}

func (s *Service) launch(c *command) (err error) {
	if c.port.Port, err = loopback.Reserve(); err != nil {
		return err
	}
	number := strconv.Itoa(c.port.Number)
	argv := slices.Clone(s.Argv)
	for i := range argv {
		argv[i] = strings.ReplaceAll(argv[i], "{port}", number)
	}
	command := starter.Command{Lease: c.lease, Argv: argv, Env: append(os.Environ(), "PORT="+number), Stdout: os.Stdout, Stderr: os.Stderr, Announce: s.Announce}
	if c.process, err = command.Start(s.client); err != nil {
		c.port.Release()
		return err
	}
	c.port.root = c.process.Process.Pid
	go func() {
		_ = c.process.Wait()
		c.port.Release()
		close(c.exited)
	}()
	return nil
}

func (c *command) describeExit() string {
	return fmt.Sprint("its command has exited with status ", proc.ExitStatus(c.process.ProcessState.Sys().(syscall.WaitStatus)))
}

func (s *Service) awaitReady(ctx context.Context, c *command) error {
	ctx, cancel := context.WithTimeout(ctx, s.StartTimeout)
	defer cancel()
	var notReady error
	for began := time.Now(); ; {
		err := s.probe(ctx, c)
		if err == nil || errors.Is(err, errStranger) {
			return err
		}
		if notReady == nil || ctx.Err() == nil {
			notReady = err
		}
		select {
		case <-c.exited:
			return errors.New(c.describeExit() + " before it was ready")
		case why := <-c.ending:
			return errors.New("its lease has ended before it was ready: " + why)
		case <-ctx.Done():
			return fmt.Errorf("it is not ready after %s: %w", share.FormatDuration(time.Since(began)), notReady)
		case <-time.After(min(10*time.Millisecond+time.Since(began)/200, time.Second)):
		}
	}
}

func (s *Service) probe(ctx context.Context, c *command) error {
	if s.Ready == "" {
		conn, err := c.port.dial(ctx)
		if err == nil {
			conn.Close()
		}
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.port.Address()+s.Ready, nil)
	if err != nil {
		return err
	}
	response, err := c.proxy.plain.RoundTrip(request)
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s answers %s", s.Ready, response.Status)
	}
	return nil
}

// awaitEnd waits while the daemon stops the command's processes. It knows how to do that without harm to their neighbours under MPS.
func (s *Service) awaitEnd(ctx context.Context, c *command) {
	for wait, exited := time.Second, c.exited; ; {
		select {
		case <-exited:
			exited, wait = nil, time.Millisecond
		case <-time.After(wait):
		}
		lease, err := s.client.Lease(context.WithoutCancel(ctx), c.lease, api.Patience(0))
		switch hasExited := exited == nil; {
		case api.StateOf(lease) == api.LeaseEnded || api.RefusalOf(err) == api.ReasonNotFound || (err != nil && hasExited):
			return
		case err != nil && ctx.Err() != nil:
			_ = syscall.Kill(-c.process.Process.Pid, syscall.SIGTERM) // there is no daemon to do it
			return
		case hasExited:
			wait = min(2*wait, 100*time.Millisecond)
		}
	}
}
