package ledger

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
)

// The types in this file are the state on disk. A JSON name here can be added but never changed.

// Stored is everything that outlives the daemon.
type Stored struct {
	Leases []Lease
	Cards  []CardRecord
}

// Check reports records that contradict each other.
func (s Stored) Check() error {
	instances := map[string][]Instance{}
	for _, card := range s.Cards {
		instances[card.UUID] = card.Instances
	}
	for _, lease := range s.Leases {
		for _, grant := range lease.Grants {
			if in := findInstance(instances[grant.Card], grant.Instance); grant.Instance != 0 && (in == nil || grant.Unit >= len(in.Units)) {
				return fmt.Errorf("lease %s holds an instance that has no record", lease.ID)
			}
		}
	}
	return nil
}

// Isolation is what keeps a share apart from its neighbours.
type Isolation string

// Any and Hard appear only in requests, Whole only in grants.
const (
	Any       Isolation = "any"
	Hard      Isolation = "hard"
	MIG       Isolation = "mig"
	MPS       Isolation = "mps"
	Timeslice Isolation = "timeslice"
	Whole     Isolation = "whole"
)

// User is a local account.
type User struct {
	UID  int    `json:"uid"`
	Name string `json:"name"`
}

// Spec is what a request asks of the hardware.
type Spec struct {
	Share          share.Share `json:"share"`
	Isolation      Isolation   `json:"isolation"`
	Count          int         `json:"count"`
	GPU            string      `json:"gpu,omitempty"`
	Model          string      `json:"model,omitempty"`
	ComputePercent int         `json:"compute_percent,omitempty"`
}

// Lease is stored from the moment it is granted until its last process is gone.
type Lease struct {
	ID        string        `json:"id"`
	Key       string        `json:"key"` // a secret that ties to the lease a process that has it
	Owner     User          `json:"owner"`
	Team      string        `json:"team,omitempty"`
	Name      string        `json:"name,omitempty"`
	RequestID string        `json:"request_id,omitempty"`
	Class     string        `json:"class"`
	Terms     Terms         `json:"terms"`
	Stats     Stats         `json:"stats,omitzero"`
	Spec      Spec          `json:"spec"`
	Created   time.Time     `json:"created"`
	Expires   time.Time     `json:"expires,omitzero"`
	TTL       time.Duration `json:"ttl,omitempty"`
	Warned    bool          `json:"warned,omitempty"` // of its expiry
	Container Container     `json:"container,omitzero"`
	Holder    Holder        `json:"holder,omitzero"`
	Orphans   []proc.ID     `json:"orphans,omitempty"` // a few that have outlived the holder, by which a new daemon finds the rest
	Grants    []Grant       `json:"grants"`
	End       End           `json:"end,omitzero"`
}

// Container is the Kubernetes container that uses a lease.
type Container struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Name      string `json:"name"`
}

// Terms are what a lease's class meant when it was granted. A later change of the class does not reach it.
type Terms struct {
	Idle        time.Duration `json:"idle,omitempty"`
	Preemptible bool          `json:"preemptible,omitempty"`
	HardOnly    bool          `json:"hard_only,omitempty"`
	Destroy     bool          `json:"destroy,omitempty"`
	Spread      bool          `json:"spread,omitempty"`
}

// Stats is how a lease has been used.
type Stats struct {
	PeakMiB int           `json:"peak_mib"`
	Busy    time.Duration `json:"busy"`  // over half
	Tight   time.Duration `json:"tight"` // within a tenth of its memory
}

// Holder is the process for whose life a lease lasts. Once it is attached, its descendants count too.
type Holder struct {
	proc.ID
	Boot     string `json:"boot"`
	Attached bool   `json:"attached,omitempty"`
	Cgroup   string `json:"cgroup,omitempty"`
}

// End is why a lease is ending.
type End struct {
	Reason EndReason `json:"reason"`
	Detail string    `json:"detail"`
	At     time.Time `json:"at"`
}

// EndReason is the one word for why a lease ended.
type EndReason string

// The reasons.
const (
	Released  EndReason = "released"
	Expired   EndReason = "expired"
	Abandoned EndReason = "abandoned"
	Finished  EndReason = "finished"
	Idle      EndReason = "idle"
	Preempted EndReason = "preempted"
)

// Enforcer is what holds a share to its memory.
type Enforcer string

// The enforcers, strongest first.
const (
	ByHardware Enforcer = "hardware"
	ByDriver   Enforcer = "driver"
	ByMPS      Enforcer = "mps"
	ByWatchdog Enforcer = "watchdog"
)

// Grant is one share of a lease.
type Grant struct {
	Card           string    `json:"card"` // UUID; empty while the share looks for a new place
	Isolation      Isolation `json:"isolation"`
	Instance       int       `json:"instance,omitempty"` // serial of its GPU instance; 0 when it is on the card itself
	Unit           int       `json:"unit,omitempty"`     // index into that instance's Units
	Profile        string    `json:"profile,omitempty"`
	Device         string    `json:"device"` // the UUID that CUDA is given
	MemoryMiB      int       `json:"memory_mib"`
	Fraction       float64   `json:"fraction"`
	ComputePercent int       `json:"compute_percent,omitempty"`
	EnforcedBy     Enforcer  `json:"enforced_by"`
	OverheadMiB    int       `json:"overhead_mib,omitempty"` // set aside beside MemoryMiB

	// These are replaced, never changed in place, so views may share them.
	Env        map[string]string `json:"env,omitempty"`
	Nodes      []gpu.Node        `json:"nodes,omitempty"`
	Gated      bool              `json:"gated,omitempty"`      // its instance opens for its holder only
	Bystanders []proc.ID         `json:"bystanders,omitempty"` // on the card before the lease, so never its processes
}

func (g *Grant) soft() bool { return g.Isolation == MPS || g.Isolation == Timeslice }

// CardRecord is what the daemon has made, or means to make, on one card.
type CardRecord struct {
	UUID      string     `json:"uuid"`
	BusID     string     `json:"bus_id,omitempty"` // where it was last seen; empty once it has been replaced
	Boot      string     `json:"boot"`             // instances exist only within the boot that made them
	Serial    int        `json:"serial"`           // the last one given to an instance
	Instances []Instance `json:"instances"`
	// MIGBefore is the MIG mode that the card had before the daemon first changed it.
	MIGBefore *bool `json:"mig_before,omitempty"`
	Drained   bool  `json:"drained,omitempty"`
	Fault     Fault `json:"fault,omitzero"`
}

// Fault is a hardware error that keeps a card or an instance out of leasing.
type Fault struct {
	What string    `json:"what"`
	At   time.Time `json:"at"`
}

// Stage is how far an instance has come.
type Stage string

// Building is on disk before the driver is called. It is what makes an instance ours after a crash.
const (
	Planned  Stage = "planned"
	Building Stage = "building"
	Built    Stage = "built"
)

// Instance is a MIG GPU instance.
type Instance struct {
	Serial    int    `json:"serial"`
	ProfileID int    `json:"profile_id"`
	Start     int    `json:"start"`
	Size      int    `json:"size"`
	Stage     Stage  `json:"stage"`
	Foreign   bool   `json:"foreign,omitempty"` // someone else made it: it is leased as it is and never destroyed
	Doomed    bool   `json:"doomed,omitempty"`
	Units     []Unit `json:"units"`
	Fault     Fault  `json:"fault,omitzero"`

	idleSince time.Time
	stuck     trouble // why the last attempt to destroy it failed
}

// Unit is the place of one compute instance in a GPU instance.
type Unit struct {
	Slices   int    `json:"slices"`
	UUID     string `json:"uuid,omitempty"` // empty while it does not exist
	Building bool   `json:"building,omitempty"`
}

func (in *Instance) span() placement.Mask { return placement.Span(in.Start, in.Size) }

func (in *Instance) holdsDevice(uuid string) bool {
	return uuid != "" && slices.ContainsFunc(in.Units, func(u Unit) bool { return u.UUID == uuid })
}

// unbuild records that the instance is not on the card.
func (in *Instance) unbuild() {
	in.Stage, in.Fault = Planned, Fault{}
	for i := range in.Units {
		in.Units[i].UUID, in.Units[i].Building = "", false
	}
}

func cloneInstances(instances []Instance) []Instance {
	clones := slices.Clone(instances)
	for i := range clones {
		clones[i].Units = slices.Clone(clones[i].Units)
	}
	return clones
}

func findInstance(instances []Instance, serial int) *Instance {
	if i := slices.IndexFunc(instances, func(in Instance) bool { return in.Serial == serial }); i >= 0 {
		return &instances[i]
	}
	return nil
}
