package machine

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// CUDA's errors, in its words.
var (
	ErrNoDevice    = errors.New("no CUDA-capable device is detected")
	ErrOutOfMemory = errors.New("out of memory")
	ErrBusy        = errors.New("CUDA-capable device(s) is/are busy or unavailable")
)

// Device is what a CUDA program runs on: a card, or one compute instance of it.
type Device struct {
	Card    *Card
	Compute *Compute // nil with MIG off
}

// Context is one process's hold on a device.
type Context struct {
	Device
	Process              proc.ID
	MemoryMiB            int
	Busy                 int // percent
	MPSClient, MPSServer bool
	Graphics             bool // it only draws
}

// UUID returns the device's UUID.
func (d Device) UUID() string {
	if d.Compute != nil {
		return d.Compute.UUID
	}
	return d.Card.UUID
}

// Visible returns the devices that a process would see, in order. As in CUDA, the list ends at its first bad entry.
func (m *Machine) Visible(variable *string) []Device {
	var devices []Device
	if m.Driver == "" {
		return nil
	}
	if variable == nil {
		for _, card := range m.Listed() {
			devices = append(devices, card.devices()...)
		}
		return devices
	}
	for entry := range strings.SplitSeq(*variable, ",") {
		named := m.named(strings.TrimSpace(entry))
		if len(named) == 0 {
			break
		}
		devices = append(devices, named...)
	}
	return devices
}

func (m *Machine) named(entry string) []Device {
	for index, card := range m.Listed() {
		if entry == strconv.Itoa(index) || (len(entry) > len("GPU-") && strings.HasPrefix(card.UUID, entry)) {
			return card.devices()
		}
		if i := slices.IndexFunc(card.devices(), func(d Device) bool { return d.UUID() == entry }); i >= 0 {
			return card.devices()[i : i+1]
		}
	}
	return nil
}

func (c *Card) devices() []Device {
	if c.Faults.Lost {
		return nil
	}
	if !c.MIGEnabled {
		return []Device{{Card: c}}
	}
	var devices []Device
	for _, compute := range c.Computes() {
		devices = append(devices, Device{c, compute})
	}
	return devices
}

// Memory returns the device's size, the driver's part of it, and what is in use. The compute instances of a GPU instance share theirs.
func (d Device) Memory() (totalMiB, reservedMiB, usedMiB int) {
	totalMiB, reservedMiB = d.Card.MemoryMiB, d.Card.ReservedMiB
	if d.Compute != nil {
		totalMiB, reservedMiB = d.Compute.Instance.Profile.MemoryMiB, 0
	}
	for _, context := range d.Card.Contexts {
		if d.Compute == nil || context.Compute.Instance == d.Compute.Instance {
			usedMiB += context.MemoryMiB
		}
	}
	return totalMiB, reservedMiB, usedMiB
}

// Open creates a context and allocates its memory.
func (c *Context) Open() error {
	// To the card, all of a server's clients are that one server. The compute mode does not concern graphics.
	computes := func(other *Context) bool { return !other.Graphics }
	if c.Card.Exclusive && !c.MPSClient && !c.Graphics && slices.ContainsFunc(c.Card.Contexts, computes) {
		return ErrBusy
	}
	for cgroup, limit := range c.Card.CgroupLimits {
		if inCgroup(cgroup, c.Process) && uint64(c.Card.CgroupUseMiB(cgroup)+c.MemoryMiB)<<20 > limit.Hard {
			return ErrOutOfMemory
		}
	}
	if total, reserved, used := c.Memory(); used+c.MemoryMiB > total-reserved {
		return ErrOutOfMemory
	}
	c.Card.Contexts = append(c.Card.Contexts, c)
	return nil
}

// Close frees what the context holds.
func (c *Context) Close() {
	c.Card.Contexts = slices.DeleteFunc(c.Card.Contexts, func(other *Context) bool { return other == c })
}
