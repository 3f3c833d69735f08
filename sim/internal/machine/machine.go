// Package machine is the simulated hardware: cards, their driver, and the files in which the kernel shows them.
// It follows what NVIDIA's documents say, and knows nothing of fracgpud.
package machine

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

// Code is an NVML return code.
type Code uint32

// The codes that the simulator returns.
const (
	Success               Code = 0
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
	Clients                  map[int]int // by pid: how many times it has initialised NVML and not shut it down
	CUDAClients              map[proc.ID]*Client
	FreeMemoryMiB            int // of the host; 0 means nearly all
	Cgroups                  Cgroups
	UVMLoaded, DRMLoaded     bool // the kernel modules nvidia_uvm and nvidia_drm
	serial                   uint32
	births                   births
}

// Card is one GPU.
type Card struct {
	*spec.Card
	machine  *Machine
	Index    int
	UUID     string
	Minor    int
	NUMANode int
	Resets   uint32 // a handle from before the last reset is refused

	MIGEnabled, MIGPending bool
	ComputeMode            ComputeMode
	RegisteredAt           time.Time // with the fabric, after MIG was turned off
	Samples                []Sample  // of its use, oldest first
	Instances              []*Instance
	Contexts               []*Context
	CgroupLimits           map[string]CgroupLimit
	Faults                 Faults
}

// ComputeMode has the values of NVML's enum.
type ComputeMode int

// The compute modes.
const (
	DefaultMode      ComputeMode = 0
	Prohibited       ComputeMode = 2
	ExclusiveProcess ComputeMode = 3
)

// ComputeModes names them.
var ComputeModes = map[ComputeMode]string{DefaultMode: "default", Prohibited: "prohibited", ExclusiveProcess: "exclusive_process"}

// FabricState has the values of NVML's enum.
type FabricState uint8

// The states of a card's registration with the fabric manager.
const (
	NoFabric         FabricState = 0
	FabricNotStarted FabricState = 1
	FabricInProgress FabricState = 2
	FabricCompleted  FabricState = 3
)

// Fabric returns the state of the card's registration. Only cards from Hopper on register, and not while MIG is on.
func (c *Card) Fabric() FabricState {
	switch {
	case c.NVLink != "switch" || c.Architecture < spec.Hopper:
		return NoFabric
	case c.MIGEnabled:
		return FabricNotStarted
	case c.Faults.NoFabricManager || time.Now().Before(c.RegisteredAt):
		return FabricInProgress
	}
	return FabricCompleted
}

// isHeld reports whether something has the card open that a reset would disturb.
func (c *Card) isHeld() bool {
	hasContext := func(card *Card) bool { return len(card.Contexts) > 0 }
	return c.Faults.InUse || c.Faults.Display || hasContext(c) || (c.Faults.OpenedByAll && slices.ContainsFunc(c.machine.Cards, hasContext))
}

// Faults are what has been injected into a card.
type Faults struct {
	Lost               bool
	Unlisted           bool          // it failed to start, so the driver leaves it out
	Unplugged          bool          // PCI does not show it either
	Hang               chan struct{} // closed when the hang is over
	InUse              bool          // a monitoring agent holds the card
	ResetRequired      bool          // a VM that cannot reset it
	LeakedHandle       bool          // GPU instances cannot be destroyed
	Display            bool
	HiddenProfiles     bool // an old driver, which lists profiles only with MIG on
	SingleUserMPS      bool // its MPS has no multi-user mode, whatever the driver's version
	OtherMPSv3         bool // MPS v3 behaves in the other way wherever the sources disagree
	SharedEvents       bool // its faults also reach the event sets of other cards
	NoFabricManager    bool
	OpenedByAll        bool // CUDA opens the card in every process, whichever device that uses
	KeepsClients       bool // a process stays a client of its instance or MPS server after it has destroyed its context
	HidesProcessMemory bool
	ClientActivity     bool // utilisation is reported for each MPS client, not for their server
	LateWorker         bool // every other count of utilisation's samples lacks one
	WorkerWasLate      bool // at the last count
	Readings           map[string]int
	Failures           map[string]int  // how many more calls of a function fail
	Answers            map[string]Code // what every call of a function answers, without doing anything
}

// New returns a booted host, without a driver, whose files lie under root.
func New(root string, cgroups Cgroups, models []*spec.Card) (*Machine, error) {
	m := &Machine{Root: root, Cgroups: cgroups, Calls: map[string]int{}, Objects: map[uint64]*Object{}, Clients: map[int]int{}, CUDAClients: map[proc.ID]*Client{}}
	for i, model := range models {
		m.Plug(model).NUMANode = 2 * i / max(len(models), 2)
	}
	return m, m.boot()
}

// Listed returns the cards that the driver has started. NVML's indexes count these.
func (m *Machine) Listed() []*Card {
	return slices.DeleteFunc(slices.Clone(m.Cards), func(card *Card) bool { return card.Faults.Unlisted })
}

// Branch returns the first number of the driver's version, or 0.
func (m *Machine) Branch() int {
	first, _, _ := strings.Cut(m.Driver, ".")
	branch, _ := strconv.Atoi(first)
	return branch
}

// CUDAVersion returns the newest version of CUDA that the driver supports, as its calls give that.
func (m *Machine) CUDAVersion() int { return CUDAVersionOf(m.Branch()) }

// CUDAVersionOf is CUDAVersion for a driver branch.
func CUDAVersionOf(branch int) int {
	return map[int]int{535: 12020, 550: 12040, 570: 12080, 580: 13000, 615: 13040, 620: 13050}[branch]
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
	return formatUUID(b)
}

func formatUUID(b [16]byte) string {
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
		card.MIGPending, card.ComputeMode = card.MIGEnabled, DefaultMode
		card.Instances, card.Contexts, card.CgroupLimits = nil, nil, nil
		lasting := Faults{
			ResetRequired: card.Faults.ResetRequired, HiddenProfiles: card.Faults.HiddenProfiles, Display: card.Faults.Display,
			Unplugged: card.Faults.Unplugged, Unlisted: card.Faults.Unplugged,
		}
		card.Heal()
		card.Faults = lasting
	}
	return m.boot()
}

// Reset does what `nvidia-smi --gpu-reset` does. Every client of the driver must be gone, those that only monitor too.
func (c *Card) Reset() error {
	for pid, sessions := range c.machine.Clients {
		if _, err := proc.Find(pid); err == nil && sessions > 0 {
			return fmt.Errorf("GPU %s is currently in use by another process", c.BusID())
		}
	}
	switch {
	case c.isHeld() || c.machine.DRMLoaded:
		return fmt.Errorf("GPU %s is currently in use by another process", c.BusID())
	case c.Faults.Lost || c.Faults.ResetRequired || c.VGPU:
		return fmt.Errorf("resetting GPU %s is not supported", c.BusID())
	}
	for _, in := range c.Instances {
		c.machine.removeCapability(in.capability())
	}
	c.Resets++
	c.MIGEnabled, c.ComputeMode, c.Instances = c.MIGPending, DefaultMode, nil
	c.Faults.Readings, c.Faults.LeakedHandle = nil, false
	return nil
}
