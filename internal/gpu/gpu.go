// Package gpu holds the plain values that describe cards and what runs on them.
package gpu

import (
	"slices"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Card is what does not change about a card while the driver is loaded.
type Card struct {
	Index     int
	UUID      string
	Model     string
	BusID     string // as NVML spells it: 00000000:31:00.0
	PCIDevice uint16
	NUMANode  int // -1 when the host does not say
	MemoryMiB int
	UsableMiB int // MemoryMiB less what the driver reserves

	// Threads is how many threads the card can run at once, or 0 if NVML does not say.
	Threads int

	// PCISubsystem names the board: its subsystem id and its maker's id, run together.
	PCISubsystem uint32

	// UnifiedMemory says that the card has no memory of its own, as a GB10. MemoryMiB is then the host's.
	UnifiedMemory bool

	MIGCapable   bool
	ResetsForMIG bool // a change of its MIG mode takes a reset, as on an A100 or A30
	DriverBranch int  // the first number of the driver's version
	VoltaOrNewer bool
	VGPU         bool
	// Fraction is how much of a physical card this device is: 1, less for a vGPU,
	// and 0 for a vGPU whose parent card is unknown.
	Fraction float64
}

// ContextMiB estimates a CUDA context on that part of the card. It grows with the threads, each of which gets a stack.
// An H200 took 1.96 KiB for each, and the tenth on top is for other cards and drivers.
func (c Card) ContextMiB(part float64) int {
	const leastMiB, kibForEachThread = 300, 2.15
	return max(leastMiB, int(float64(c.Threads)*part*kibForEachThread/1024))
}

// ShowsOneInstance reports whether the driver shows a process only one MIG instance, and then no other card.
func (c Card) ShowsOneInstance() bool { return c.DriverBranch != 0 && c.DriverBranch < 570 }

// CanLimitCgroups reports whether the driver has memory limits for cgroups.
func (c Card) CanLimitCgroups() bool { return c.DriverBranch >= 615 }

// PCIID returns the card's device id and NVIDIA's vendor id, run together: 0x20B210DE.
func (c Card) PCIID() uint32 {
	const nvidia = 0x10de
	return uint32(c.PCIDevice)<<16 | nvidia
}

// Profile is a kind of MIG GPU instance that a card can make.
type Profile struct {
	Name      share.Profile
	Enum      int // what it is queried by
	ID        int // what the driver creates it by; means different things on different cards
	MemoryMiB int
	SMs       int
	Max       int   // instances per card
	Starts    []int // in memory slices
	Size      int   // in memory slices
}

// Profiles is everything that one card can make.
type Profiles []Profile

// ByID finds a profile by the driver's id.
func (ps Profiles) ByID(id int) (Profile, bool) {
	return ps.find(func(p Profile) bool { return p.ID == id })
}

// ByName finds the profile of the GPU instance that holds name.
func (ps Profiles) ByName(name share.Profile) (Profile, bool) {
	return ps.find(func(p Profile) bool { return p.Name == name.Instance() })
}

func (ps Profiles) find(match func(Profile) bool) (Profile, bool) {
	if i := slices.IndexFunc(ps, match); i >= 0 {
		return ps[i], true
	}
	return Profile{}, false
}

// Slices returns how many memory and compute slices the whole card has.
func (ps Profiles) Slices() (memory, compute int) {
	for i := range ps {
		memory = max(memory, ps[i].Size)
		compute = max(compute, ps[i].Name.Slices)
	}
	return memory, compute
}

// Instance is a MIG GPU instance that exists on a card.
type Instance struct {
	ID        int // the driver reuses these
	ProfileID int
	Start     int
	Size      int
	Computes  []Compute
}

// Compute is a MIG compute instance: the thing that a process runs on.
type Compute struct {
	ID     int
	Slices int
	UUID   string
}

// Process is a process that holds a context on a card.
type Process struct {
	proc.ID
	UID       int // -1 when the process is in another pid namespace or has just gone
	User      string
	Command   string
	Device    string // UUID of the compute instance, or of the card when MIG is off
	Card      string
	MemoryMiB int
	Ours      bool // the daemon has started it, to prove the limiter or pausing on the card
	Exited    bool // the driver lists it for a moment longer
	ViaMPS    bool
	Graphics  bool      // it only draws, as a display server does
	AlsoDraws bool      // it computes and draws, as editors and browsers do
	Lineage   []proc.ID // it and its ancestors, when it was first seen
	Key       string    // the lease keys in its environment, or in the nearest ancestor's, with commas between
	KeyDepth  int       // the index in Lineage of the process that has them
	Container bool      // the keys were put there by a container runtime

	Cgroup     string // its folder in the v2 hierarchy
	LimitedFor string // the lease whose limit the limiter holds it to
}

// Draws reports whether the process has a graphics context.
func (p Process) Draws() bool { return p.Graphics || p.AlsoDraws }

// CanBeAdoptedBy reports whether a process that has no lease could be counted as that of a lease of the user's, with no key to show for it.
func (p Process) CanBeAdoptedBy(uid int) bool {
	hasAnotherKey := p.Key != "" && (p.Container || p.UID == 0)
	return p.UID == uid && !p.Exited && !p.Draws() && !p.ViaMPS && !hasAnotherKey
}

// IsDesktop reports whether the process draws, and holds as little as a display server or a window does.
// For one that computes too, the bound is lower: it must leave out a small simulation that renders.
func (p Process) IsDesktop() bool {
	return (p.Graphics && p.MemoryMiB <= 1024) || (p.AlsoDraws && !p.ViaMPS && p.MemoryMiB <= 512)
}

// Node is a character device.
type Node struct {
	Path  string `json:"path"`
	Major int    `json:"major"`
	Minor int    `json:"minor"`
}

// MPS is the state of one control daemon.
type MPS struct {
	Version   int
	ServerPID int    // 0 while the driver lists no server
	Problem   string // worded to follow "MPS"; empty while it is well
}

// ComputeMode is how many processes may compute on a card.
type ComputeMode int

// The compute modes.
const (
	ManyProcesses ComputeMode = iota
	OneProcess
	NoProcess
)

// State is what a card holds at one moment.
type State struct {
	Minor              int
	MIG                bool
	MIGPending         bool // the mode after the next reset
	Display            bool
	ComputeMode        ComputeMode // as someone other than the daemon has set it
	FabricProblem      string      // why it has not joined its NVSwitch fabric, without which CUDA does not start
	HidesProcessMemory bool        // the driver gives no figure for a process's memory
	Unlicensed         bool        // a vGPU without a licence, which the driver throttles
	Links              []string    // bus ids at the far end of its NVLinks: cards or switches
	Profiles           Profiles
	Instances          []Instance
	Processes          []Process // without the servers of our own MPS

	MPSInstalled  bool
	MPSSingleUser bool           // the driver's MPS serves one user at a time
	MPS           map[string]MPS // by device

	LimiterProblem string         // why new leases do not get the limiter
	WantedMiB      map[string]int // by lease: what it would have had with the last allocation that the limiter refused

	// NeedsAdmit says that something which was set up for the leases has changed by itself.
	NeedsAdmit bool
}

// MemoryOf returns how much GPU memory the processes have together, in MiB.
func MemoryOf(processes []Process) int {
	sum := 0
	for _, process := range processes {
		sum += process.MemoryMiB
	}
	return sum
}
