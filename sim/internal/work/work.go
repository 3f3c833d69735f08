// Package work stands for a CUDA program.
package work

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/mps"
)

// Job is what the program does.
type Job struct {
	MemoryMiB int
	Busy      int           // percent
	Duration  time.Duration // 0 means until it is signalled
	Stubborn  bool          // it ignores SIGTERM, and lives on after an MPS error
	Graphics  bool
	ForParent bool // the memory is its parent's, and is held until standard input ends
}

// Run takes the memory on the first visible device and holds it.
func Run(job Job) error {
	if job.Stubborn {
		signal.Ignore(syscall.SIGTERM)
	}
	host, err := control.Dial()
	if err != nil {
		return err
	}
	defer host.Close()
	devices, err := visible(host)
	if err != nil {
		return err
	}
	open := control.Open{Device: devices[0].UUID, MemoryMiB: job.MemoryMiB, Busy: job.Busy, Graphics: job.Graphics, ForParent: job.ForParent}
	if job.ForParent {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
	}
	conns := []*control.Conn{host}
	// A program that cannot reach MPS runs without it, and is not told.
	if daemon, err := mps.Dial(); err == nil && !job.Graphics {
		defer daemon.Close()
		join := mps.Join{MemoryMiB: job.MemoryMiB, Busy: job.Busy, ForParent: job.ForParent, MemoryLimit: os.Getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")}
		if open.Device, err = mps.Exchange(daemon, mps.Message{Join: &join}); err != nil {
			return err
		}
		open.MPSClient, conns = true, append(conns, daemon)
		idle := func() { _ = daemon.Send(mps.Message{Idle: true}) }
		defer idle()
		go finishWorkOnSignal(idle)
	}
	if _, err := host.Ask(control.Request{Open: &open}); err != nil {
		return err
	}
	fmt.Printf("pid %d holds %d MiB on %s\n", os.Getpid(), job.MemoryMiB, open.Device)
	err = hold(job, conns...)
	if err != nil && job.Stubborn {
		return errors.Join(err, hold(job))
	}
	return err
}

// finishWorkOnSignal does what NVIDIA asks of an MPS client: it lets its work drain before it dies.
func finishWorkOnSignal(idle func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGTERM) {
		signal.Notify(signals, syscall.SIGTERM)
	}
	received := (<-signals).(syscall.Signal)
	idle()
	os.Exit(128 + int(received))
}

// visible returns the devices that the environment names and whose nodes this user can open.
func visible(host *control.Conn) ([]control.Device, error) {
	query := control.VisibleFromEnvironment()
	response, err := host.Ask(control.Request{Visible: &query})
	if err != nil {
		return nil, err
	}
	devices := slices.DeleteFunc(response.Devices, func(device control.Device) bool {
		return slices.ContainsFunc(device.Nodes, func(node string) bool {
			file, err := os.Open(node)
			if errors.Is(err, syscall.ENXIO) {
				return false // a real node, which this user may open, and behind which there is no real driver
			}
			return err != nil || file.Close() != nil
		})
	})
	if len(devices) == 0 {
		return nil, machine.ErrNoDevice
	}
	return devices, nil
}

// hold waits out the job, unless one of the connections reports a failure first. The time in which it is locked does not count.
func hold(job Job, conns ...*control.Conn) error {
	news := make(chan control.Response, len(conns))
	for _, conn := range conns {
		go listen(conn, news)
	}
	var kernels <-chan time.Time
	if job.Busy > 0 {
		kernels = time.Tick(200 * time.Millisecond)
	}
	left := cmp.Or(job.Duration, math.MaxInt64)
	for locked := false; ; {
		began := time.Now()
		done, launch := time.After(left), kernels
		if locked {
			done, launch = nil, nil
		}
		wasLocked := locked
		select {
		case <-done:
			return nil
		case <-launch:
			launchKernels()
		case said := <-news:
			if said.Locked == nil {
				return errors.New(said.Error)
			}
			locked = *said.Locked
		}
		if !wasLocked {
			left -= time.Since(began)
		}
	}
}

func listen(conn *control.Conn, news chan<- control.Response) {
	for {
		var said control.Response
		if conn.Receive(&said) != nil {
			said.Error = "the driver has gone"
		}
		news <- said
		if said.Locked == nil {
			return
		}
	}
}

// launchKernels comes to a few percent of a core. A real program that keeps a GPU busy uses at least that, and mostly a whole core.
func launchKernels() {
	for began := time.Now(); time.Since(began) < 10*time.Millisecond; {
	}
}
