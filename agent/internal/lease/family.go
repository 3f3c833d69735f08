package lease

import (
	"cmp"
	"crypto/subtle"
	"math"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Binding is what it takes to find the family of a bound lease: its holder, and all that descend from it.
type Binding struct {
	Lease   string
	Key     string
	Holder  record.Holder
	Entered []proc.ID
	Helpers []proc.ID
	Orphans []proc.ID
	Paused  []proc.ID

	IsTask bool
}

// Bindings is all that is followed.
type Bindings struct {
	Leases map[string]Binding
	// Supervisors are by job. A supervisor is never in the family of the lease that it was started in.
	Supervisors map[string]record.Holder
}

// Family is the processes that a bound lease has now.
type Family struct {
	Lease   string
	Holder  record.Holder
	Entered []proc.ID
	Paused  []proc.ID
	Members []Member // oldest first
}

// IsOf reports whether the family was found through that binding, and not through one that has changed since.
func (f Family) IsOf(binding Binding) bool {
	return f.Holder == binding.Holder && slices.Equal(f.Entered, binding.Entered) && slices.Equal(f.Paused, binding.Paused)
}

// Member is one living process of a family.
type Member struct {
	proc.ID
	UID     int
	Command string
}

// Binding returns what it takes to find the lease's family.
func (l *Lease) Binding() Binding {
	return Binding{Lease: l.ID, Key: l.Key, Holder: l.Holder, Entered: l.Entered, Helpers: l.Helpers, Orphans: l.Orphans, Paused: l.pausedIDs(), IsTask: l.Task != ""}
}

// Adopt counts a process that has just attached or entered as a member, before any scan has found it.
func (l *Lease) Adopt(id proc.ID) {
	if id == l.Holder.ID && !l.HasMember(id) {
		l.members = nil // the process that has asked for the lease may be another
	}
	if !l.HasMember(id) {
		l.members = append(slices.Clip(l.members), Member{ID: id, UID: l.Owner.UID})
	}
}

// isRoot reports whether the process is the holder, or has entered the lease.
func (l *Lease) isRoot(id proc.ID) bool { return id == l.Holder.ID || slices.Contains(l.Entered, id) }

// HasReporter reports whether a fracgpuctl, a job's supervisor or a client library passes the lease's events on to its owner.
func (l *Lease) HasReporter() bool {
	return l.Holder.Attached && slices.ContainsFunc(l.members, func(m Member) bool { return l.isRoot(m.ID) })
}

// SetMembers notes the lease's family. The oldest few that no holder leads to any more go into the record.
func (l *Lease) SetMembers(members []Member) {
	const maxOrphans = 4
	l.members = members
	if len(members) == 0 && !l.IsBound() {
		l.Holder = record.Holder{}
	}
	entered := slices.DeleteFunc(slices.Clone(l.Entered), func(id proc.ID) bool { return !l.HasMember(id) })
	hasLeft := len(entered) < len(l.Entered)
	l.Entered = entered
	if l.HasMember(l.Holder.ID) || (len(entered) > 0 && !hasLeft) {
		return
	}
	var oldest []proc.ID
	for _, member := range members[:min(len(members), maxOrphans)] {
		oldest = append(oldest, member.ID)
	}
	l.Orphans = oldest
}

// HasMembers reports whether any process of the family is known to live.
func (l *Lease) HasMembers() bool { return len(l.members) > 0 }

// HasMember reports whether the process is in the lease's family.
func (l *Lease) HasMember(id proc.ID) bool {
	return slices.ContainsFunc(l.members, func(m Member) bool { return m.ID == id })
}

// IsDescendant reports whether the process descends from the lease's attached holder, and so must keep to the lease's devices.
func (l *Lease) IsDescendant(process gpu.Process) bool {
	return l.Holder.Attached && !l.Terms.InProcess && (slices.ContainsFunc(process.Lineage, l.isRoot) || l.HasMember(process.ID))
}

// IsInFamily reports whether the process is the lease's holder, has entered it, or descends from one that has.
func (l *Lease) IsInFamily(process gpu.Process) bool {
	return l.HasMember(process.ID) || slices.ContainsFunc(process.Lineage, l.isRoot)
}

// HolderIsCommand reports whether the holder is a task's or a service's command, which knows nothing of the lease.
func (l *Lease) HolderIsCommand() bool { return (l.Task != "" || l.IsService()) && l.Holder.Attached }

// MembersToStop returns the processes of the family that end with the lease.
// It spares a fracgpuctl, which reports how its command ended, and processes that have changed to another user.
func (l *Lease) MembersToStop() []gpu.Process {
	if l.Terms.InProcess {
		return nil
	}
	var all []gpu.Process
	for _, member := range l.members {
		isSpared := l.isRoot(member.ID) && !l.HolderIsCommand()
		if !isSpared && (member.UID == l.Owner.UID || l.Owner.UID == 0 || slices.Contains(l.pausedIDs(), member.ID)) {
			all = append(all, gpu.Process{ID: member.ID, UID: member.UID, Command: member.Command})
		}
	}
	return all
}

// Members returns the lease's family, to be read only.
func (l *Lease) Members() []Member { return l.members }

// IsNestedIn reports whether, if two leases have a process in common, this one's command was started by the other's.
func (l *Lease) IsNestedIn(other *Lease) bool {
	own, others := l.newestRoot(), other.newestRoot()
	return cmp.Or(cmp.Compare(own.Start, others.Start), cmp.Compare(own.PID, others.PID)) > 0
}

func (l *Lease) newestRoot() proc.ID {
	if len(l.Entered) > 0 {
		return l.Entered[len(l.Entered)-1]
	}
	return l.Holder.ID
}

// IsKeyIn reports whether the process has the lease's key. A container may have several.
func (l *Lease) IsKeyIn(process gpu.Process) bool {
	for key := range strings.SplitSeq(process.Key, ",") {
		if key != "" && subtle.ConstantTimeCompare([]byte(key), []byte(l.Key)) == 1 {
			return true
		}
	}
	return false
}

// Distance says how near the lease is to a process that is surely its own: by how many parents the holder or the key is away.
// Of two leases that can claim a process, as when one was taken inside the other's command, the nearer has it.
func (l *Lease) Distance(process gpu.Process) (distance int, sure bool) {
	const orphan = math.MaxInt - 1 // its line to the holder is broken
	distance = math.MaxInt
	if l.HasMember(process.ID) {
		distance = orphan
	}
	// Until it is attached, the holder of a task's lease is the supervisor of all of the job's tasks.
	if depth := slices.IndexFunc(process.Lineage, l.isRoot); depth >= 0 && (l.Holder.Attached || l.Task == "") {
		distance = 2 * depth
	}
	// A holder's own environment is from before its lease, so at the same depth the holder wins.
	if l.IsKeyIn(process) {
		distance = min(distance, 2*process.KeyDepth+1)
	}
	return distance, distance != math.MaxInt
}

// FinishedDetail says why a lease has ended whose family has.
const FinishedDetail = "its command has finished"
