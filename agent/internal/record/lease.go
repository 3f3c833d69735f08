// Package record defines what the daemon stores. A JSON name in here can be added, but never changed.
package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
)

// KeyVariable is the environment variable that carries a lease's key.
// The key ties a process to the lease even under another uid, as in a container.
const KeyVariable = "FRACGPU_LEASE_KEY"

// Isolation is what keeps a share apart from its neighbours.
type Isolation string

// Any and Hard appear only in requests, and Whole only in allocations.
const (
	Any       Isolation = "any"
	Hard      Isolation = "hard"
	MIG       Isolation = "mig"
	MPS       Isolation = "mps"
	Timeslice Isolation = "timeslice"
	Whole     Isolation = "whole"
)

// IsSoft reports whether shares of this kind divide one device, with no hardware between them.
func (i Isolation) IsSoft() bool { return i == MPS || i == Timeslice }

// Enforcer returns what holds a share of this kind to its memory, unless the driver offers a limit of its own.
func (i Isolation) Enforcer() Enforcer {
	switch i {
	case MPS:
		return ByMPS
	case Timeslice:
		return ByWatchdog
	default:
		return ByHardware
	}
}

// Enforcer is what holds a share to its memory.
type Enforcer string

// The enforcers, strongest first.
const (
	ByHardware Enforcer = "hardware"
	ByDriver   Enforcer = "driver"
	ByMPS      Enforcer = "mps"
	ByWatchdog Enforcer = "watchdog"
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

// Describe words the shares for people.
func (s Spec) Describe() string {
	if s.Count > 1 {
		return fmt.Sprintf("%d x %s", s.Count, s.Share.Describe())
	}
	return s.Share.Describe()
}

// Lease is stored from the moment it is granted until its last process is gone.
type Lease struct {
	ID        string        `json:"id"`
	Key       string        `json:"key"` // a secret; a process that has it belongs to the lease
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
	Warned    bool          `json:"warned,omitempty"` // the owner has been told that it expires soon
	Container Container     `json:"container,omitzero"`
	Holder    Holder        `json:"holder,omitzero"`
	Alias     string        `json:"alias,omitempty"` // a name for containers that its owner's next lease of this name will have too
	Task      string        `json:"task,omitempty"`  // the task of a job that it is for
	Attempt   int           `json:"attempt,omitempty"`
	Starts    time.Time     `json:"starts,omitzero"` // if it was booked
	Yields    time.Time     `json:"yields,omitzero"` // it is in room that is booked from then on, and may be preempted for that
	LetIn     LetIn         `json:"let_in,omitzero"`

	// Entered are the processes that have joined the lease with `run --in`. Their descendants count as the holder's do.
	Entered []proc.ID `json:"entered,omitempty"`

	// Orphans are a few processes that have outlived the holder. A new daemon finds the rest through them.
	Orphans     []proc.ID    `json:"orphans,omitempty"`
	Allocations []Allocation `json:"grants"`
	End         End          `json:"end,omitzero"`
}

// IsBound reports whether the lease lasts only as long as its holder and the holder's descendants.
func (l *Lease) IsBound() bool { return l.Holder.PID != 0 }

// HasAttached reports whether the process is the lease's attached holder, or has entered it.
func (l *Lease) HasAttached(process proc.ID) bool {
	return l.Holder.Attached && (l.Holder.ID == process || slices.Contains(l.Entered, process))
}

// Nodes returns the device nodes of all of the lease's allocations, each once.
func (l *Lease) Nodes() []gpu.Node {
	var nodes []gpu.Node
	for _, allocation := range l.Allocations {
		for _, node := range allocation.Nodes {
			if !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// SpreadGroup names the leases that should be on other cards than this one, or returns "".
func (l *Lease) SpreadGroup() string {
	if !l.Terms.Spread {
		return ""
	}
	return l.Name
}

// LetIn says that a lease is in room that is set aside for a waiter, because it was to end in time.
type LetIn struct {
	Waiter string    `json:"waiter"`
	Until  time.Time `json:"until"`
}

// Container is the Kubernetes container that uses a lease.
type Container struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Name      string `json:"name"`
}

// Terms are what a lease's class meant when it was granted. A later change of the class does not affect them.
type Terms struct {
	Idle        time.Duration `json:"idle,omitempty"`
	Preemptible bool          `json:"preemptible,omitempty"`
	HardOnly    bool          `json:"hard_only,omitempty"`
	Destroy     bool          `json:"destroy,omitempty"`
	Spread      bool          `json:"spread,omitempty"`
	MaxRunTime  time.Duration `json:"max_run_time,omitempty"` // its owner cannot renew it past this age
}

// Stats is how a lease has been used.
type Stats struct {
	PeakMiB int           `json:"peak_mib"`
	Busy    time.Duration `json:"busy"`  // for how long it computed over half of the time
	Tight   time.Duration `json:"tight"` // for how long it was within a tenth of its memory

	InUse  time.Duration `json:"in_use,omitempty"` // for how long it had a process on a card
	Filled time.Duration `json:"filled,omitempty"` // that time, weighted by the part of its memory that was taken
}

// Holder is the process for whose life a lease lasts. Once it is attached, its descendants count too.
// A lease that has only been entered has a Holder without a process, for the cgroup.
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

// The reasons for a lease's end.
const (
	Released   EndReason = "released"
	Expired    EndReason = "expired"
	Abandoned  EndReason = "abandoned"
	Finished   EndReason = "finished"
	Idle       EndReason = "idle"
	Preempted  EndReason = "preempted"
	Cancelled  EndReason = "cancelled"
	CardFailed EndReason = "card_failed"
)

// IsReclaim reports whether the daemon took the lease back by its own decision.
func (r EndReason) IsReclaim() bool { return r == Expired || r == Idle || r.AllowsRestart() }

// AllowsRestart reports whether a restartable job whose lease has ended so is queued again.
func (r EndReason) AllowsRestart() bool { return r == Preempted || r == CardFailed }

// Allocation is one share of a lease, and where it is.
type Allocation struct {
	Card           string    `json:"card"` // a UUID; empty while the allocation needs a new place
	Isolation      Isolation `json:"isolation"`
	Instance       int       `json:"instance,omitempty"` // the serial of its GPU instance; 0 when it is on the card itself
	ComputeIndex   int       `json:"unit,omitempty"`     // an index into that instance's Computes
	Profile        string    `json:"profile,omitempty"`
	Device         string    `json:"device"` // the UUID that CUDA is given
	MemoryMiB      int       `json:"memory_mib"`
	Fraction       float64   `json:"fraction"`
	ComputePercent int       `json:"compute_percent,omitempty"`
	EnforcedBy     Enforcer  `json:"enforced_by"`
	OverheadMiB    int       `json:"overhead_mib,omitempty"` // set aside in addition to MemoryMiB

	// The map and the slices below are replaced, never changed in place, so copies may share them.
	Env   map[string]string `json:"env,omitempty"`
	Nodes []gpu.Node        `json:"nodes,omitempty"`
	Gated bool              `json:"gated,omitempty"` // only the lease's owner can open its instance

	// PriorProcesses were on the card before the lease was granted, so they are never the lease's.
	PriorProcesses []proc.ID `json:"bystanders,omitempty"`
}

// FootprintMiB returns how much of its device's memory the allocation takes from others.
func (a *Allocation) FootprintMiB() int { return a.MemoryMiB + a.OverheadMiB }

// Unplace records that the allocation needs a new place.
func (a *Allocation) Unplace() {
	a.Card = ""
	a.Instance = 0
	a.ComputeIndex = 0
	a.Gated = false
}

// Renew makes the lease last for the ttl from now.
func (l *Lease) Renew(now time.Time, ttl time.Duration) {
	l.TTL = ttl
	l.Expires = now.Add(ttl)
	l.Warned = false
}
