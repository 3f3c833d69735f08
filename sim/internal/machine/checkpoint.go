package machine

import (
	"slices"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// CUDAResult is what a call of CUDA's checkpoint API returns.
type CUDAResult int

// The results that the simulator returns.
const (
	CUDASuccess         CUDAResult = 0
	CUDAInvalidValue    CUDAResult = 1
	CUDAOutOfMemory     CUDAResult = 2
	CUDANotInitialized  CUDAResult = 3
	CUDAOperatingSystem CUDAResult = 304
	CUDAIllegalState    CUDAResult = 401
	CUDANotReady        CUDAResult = 600
	CUDANotSupported    CUDAResult = 801
)

// ClientState is a process's state under that API, by CUDA's numbers.
type ClientState int

// The states.
const (
	Running ClientState = iota
	Locked
	Checkpointed
	Failed
)

// Client is a process that has a CUDA context.
type Client struct {
	Context *Context
	State   ClientState
	Busy    bool              // a call is under way in it
	OnLock  func(locked bool) // its own calls block while it is locked
	lost    bool              // a restore has found too little memory
}

// Client returns the client with that pid, or nil.
func (m *Machine) Client(pid int) *Client {
	process, _ := proc.Find(pid)
	return m.CUDAClients[process.ID]
}

// Lock stops a running client's work.
func (c *Client) Lock() CUDAResult {
	switch {
	case c.State != Running:
		return CUDAIllegalState
	case c.Context.MPSClient || c.Context.Card.VGPU:
		return CUDANotSupported
	}
	c.State = Locked
	c.OnLock(true)
	return CUDASuccess
}

// Checkpoint takes a locked client off its card. After a failure NVIDIA promises nothing, so the client is taken as lost.
func (c *Client) Checkpoint() CUDAResult {
	card := c.Context.Card
	switch {
	case c.State != Locked:
		return CUDAIllegalState
	case c.Context.Compute != nil:
		c.State = Failed
		return CUDAOutOfMemory
	case c.Context.Graphics || (card.UnifiedMemory && card.machine.Branch() < 595):
		c.State = Failed
		return CUDANotSupported
	}
	c.State = Checkpointed
	c.Context.Close()
	return CUDASuccess
}

// Restore puts it back, once.
func (c *Client) Restore() CUDAResult {
	switch {
	case c.State != Checkpointed:
		return CUDAIllegalState
	case c.lost:
		return CUDAOperatingSystem
	case c.Context.Card.MIGEnabled || !slices.Contains(c.Context.Card.machine.Listed(), c.Context.Card) || c.Context.Open() != nil:
		c.lost = true
		return CUDAOutOfMemory
	}
	c.State = Locked
	return CUDASuccess
}

// Unlock lets a locked client go on.
func (c *Client) Unlock() CUDAResult {
	if c.State != Locked {
		return CUDAIllegalState
	}
	c.State = Running
	c.OnLock(false)
	return CUDASuccess
}
