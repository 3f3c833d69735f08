// Package machine is the simulated hardware: cards, their driver, and the files in which the kernel shows them.
// It follows what NVIDIA's documents say, and knows nothing of fracgpud.
package machine

import (
	"crypto/rand"
	"fmt"
	"sync"

	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

// Code is an NVML return code.
type Code uint32

// The codes that the simulator returns.
const (
	Success               Code = 0
	Uninitialized         Code = 1
	InvalidArgument       Code = 2
	NotSupported          Code = 3
	NoPermission          Code = 4
	NotFound              Code = 6
	InsufficientSize      Code = 7
	DriverNotLoaded       Code = 9
	Timeout               Code = 10
	Lost                  Code = 15
	ResetRequired         Code = 16
	OperatingSystem       Code = 17
	InUse                 Code = 19
	InsufficientResources Code = 23
	VersionMismatch       Code = 25
	Unknown               Code = 999
)

// Machine is one host. Hold its lock for every method of it and of its parts.
type Machine struct {
	sync.Mutex
	Root                     string
	Driver                   string // version; empty while none is loaded
	Licensed, LicenceRefused bool   // of its vGPUs
	Cards                    []*Card
	Calls                    map[string]int
	Objects                  map[uint64]*Object
	serial                   uint32
}

// Card is one GPU.
type Card struct {
	*spec.Card
	machine  *Machine
	Index    int
	UUID     string
	Minor    int
	NUMANode int

	MIGEnabled, MIGPending bool
	Exclusive              bool // compute mode EXCLUSIVE_PROCESS
	Instances              []*Instance
	Contexts               []*Context
	CgroupLimits           map[string]CgroupLimit
	Faults                 Faults
}

// Faults are what has been injected into a card.
type Faults struct {
	Lost           bool
	Hang           chan struct{} // closed when the hang is over
	InUse          bool          // a monitoring agent holds the card
	ResetRequired  bool          // a VM that cannot reset it
	LeakedHandle   bool          // GPU instances cannot be destroyed
	Display        bool
	HiddenProfiles bool // an old driver, which lists profiles only with MIG on
	SingleUserMPS  bool // an old driver, whose MPS has no multi-user mode
	Readings       map[string]int
	Failures       map[string]int // how many more calls of a function fail
}

// New returns a booted host whose files lie under root.
func New(root, driver string, models []*spec.Card) (*Machine, error) {
	m := &Machine{Root: root, Driver: driver, Calls: map[string]int{}, Objects: map[uint64]*Object{}}
	for i, model := range models {
		m.Plug(model).NUMANode = 2 * i / max(len(models), 2)
	}
	return m, m.boot()
}

// Plug adds a card. Call WriteTree afterwards.
func (m *Machine) Plug(model *spec.Card) *Card {
	card := &Card{Card: model, machine: m, Index: len(m.Cards), Minor: len(m.Cards), UUID: "GPU-" + newUUID()}
	m.Cards = append(m.Cards, card)
	return card
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (m *Machine) nextSerial() uint32 {
	m.serial++
	return m.serial
}

// Bus returns the card's PCI bus number.
func (c *Card) Bus() int { return 0x31 + c.Index }

// BusID returns the card's address as NVML spells it.
func (c *Card) BusID() string { return fmt.Sprintf("00000000:%02X:00.0", c.Bus()) }

// LinkPeer returns the bus id at the far end of the card's NVLinks, or "".
func (c *Card) LinkPeer() string {
	partner := c.Index ^ 1
	switch {
	case c.MIGEnabled:
		return ""
	case c.NVLink == "switch":
		return "00000000:C1:00.0"
	case c.NVLink == "pairs" && partner < len(c.machine.Cards) && c.machine.Cards[partner].Name == c.Name:
		return c.machine.Cards[partner].BusID()
	}
	return ""
}

// Heal takes back every injected fault.
func (c *Card) Heal() {
	if c.Faults.Hang != nil {
		close(c.Faults.Hang)
	}
	c.Faults = Faults{}
}

// Reboot resets the hardware. The caller has ended the processes that used it.
func (m *Machine) Reboot() error {
	for _, card := range m.Cards {
		// Ampere keeps its mode, and a pending one takes effect. Hopper and later forget it.
		card.MIGEnabled = card.MIGPending && card.Architecture < spec.Hopper
		card.MIGPending, card.Exclusive = card.MIGEnabled, false
		card.Instances, card.Contexts, card.CgroupLimits = nil, nil, nil
		lasting := Faults{ResetRequired: card.Faults.ResetRequired, HiddenProfiles: card.Faults.HiddenProfiles, Display: card.Faults.Display}
		card.Heal()
		card.Faults = lasting
	}
	return m.boot()
}
