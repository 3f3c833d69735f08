package work

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/mps"
)

// visible returns the devices that CUDA would show to this process.
func visible() ([]control.Device, error) {
	host, err := control.Dial()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	served := ""
	if daemon, err := mps.Dial(); err == nil {
		served, _ = mps.Exchange(daemon, mps.Message{Find: true})
		daemon.Close()
	}
	return host.Visible(served)
}

// cudaContext is a program's hold on one device.
type cudaContext struct {
	host, daemon *control.Conn // there is a daemon only for an MPS client
	memoryMiB    int
	limitMiB     int // of an MPS client; 0 for none

	replies chan control.Response
	failed  chan struct{} // closed when the context has become unusable
	fail    func(why string)
	failure error
	locked  atomic.Bool // by the checkpoint API
}

func open(device control.Device, request control.Open) (*cudaContext, error) {
	host, err := control.Dial()
	if err != nil {
		return nil, err
	}
	c := &cudaContext{host: host, memoryMiB: request.MemoryMiB, replies: make(chan control.Response, 1), failed: make(chan struct{})}
	var once sync.Once
	c.fail = func(why string) {
		once.Do(func() {
			c.failure = errors.New(why)
			close(c.failed)
		})
	}
	if !request.Graphics {
		err = c.joinMPS(request)
	}
	if err == nil {
		request.Device, request.MPSClient = device.UUID, c.daemon != nil
		_, err = host.Ask(control.Request{Open: &request})
	}
	if err != nil {
		c.close()
		return nil, err
	}
	device.HoldNodes()
	go c.listen()
	return c, nil
}

func (c *cudaContext) joinMPS(request control.Open) error {
	daemon, err := mps.Dial()
	if err != nil {
		return nil //nolint:nilerr // A program that cannot reach MPS runs without it, and is not told.
	}
	c.daemon = daemon
	join := mps.Join{Busy: request.Work.Busy > 0, ForParent: request.ForParent, MemoryLimit: os.Getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")}
	limit, err := mps.Exchange(daemon, mps.Message{Join: &join})
	if err != nil {
		return err
	}
	c.limitMiB, _ = strconv.Atoi(limit)
	go func() {
		said := mps.Answer{Error: "the MPS server has gone"}
		_ = daemon.Receive(&said)
		c.fail(said.Error)
	}()
	return c.checkLimit(c.memoryMiB)
}

func (c *cudaContext) checkLimit(memoryMiB int) error {
	if c.limitMiB > 0 && memoryMiB > c.limitMiB {
		return machine.ErrOutOfMemory
	}
	return nil
}

func (c *cudaContext) listen() {
	for {
		var said control.Response
		switch {
		case c.host.Receive(&said) != nil:
			c.fail("the driver has gone")
			return
		case said.Locked != nil:
			c.locked.Store(*said.Locked)
		default:
			c.replies <- said
		}
	}
}

// awaitTurn blocks while the process is locked, as a call that gives the card work does.
func (c *cudaContext) awaitTurn() error {
	for {
		select {
		case <-c.failed:
			return c.failure
		default:
		}
		if !c.locked.Load() {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *cudaContext) change(change control.Change) (control.Response, error) {
	if err := c.awaitTurn(); err != nil {
		return control.Response{}, err
	}
	return c.ask(change)
}

func (c *cudaContext) ask(change control.Change) (control.Response, error) {
	_ = c.host.Send(control.Request{Change: &change})
	select {
	case <-c.failed:
		return control.Response{}, c.failure
	case reply := <-c.replies:
		if reply.Error != "" {
			return reply, errors.New(reply.Error)
		}
		return reply, nil
	}
}

func (c *cudaContext) grow(byMiB int) error {
	wanted := c.memoryMiB + byMiB
	err := c.checkLimit(wanted)
	if err == nil {
		_, err = c.change(control.Change{MemoryMiB: &wanted})
	}
	if err == nil {
		c.memoryMiB = wanted
	}
	return err
}

var errOffCard = errors.New("the process is checkpointed")

// memory returns what cuMemGetInfo does. An MPS limit lowers what is free, and leaves the total.
func (c *cudaContext) memory() (totalMiB, freeMiB int, err error) {
	reply, err := c.ask(control.Change{})
	if err != nil {
		return 0, 0, err
	}
	if reply.OffCard {
		return 0, 0, errOffCard
	}
	totalMiB, freeMiB = reply.Devices[0].TotalMiB, reply.Devices[0].FreeMiB
	if c.limitMiB > 0 {
		freeMiB = min(freeMiB, c.limitMiB-c.memoryMiB)
	}
	return totalMiB, freeMiB, nil
}

// finishWork does what NVIDIA asks of an MPS client: it lets its work drain before it leaves.
func (c *cudaContext) finishWork() {
	if c.daemon != nil {
		_ = c.daemon.Send(mps.Message{Idle: true})
	}
}

func (c *cudaContext) close() {
	c.finishWork()
	c.host.Close()
	if c.daemon != nil {
		c.daemon.Close()
	}
}
