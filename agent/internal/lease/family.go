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
	Orphans []proc.ID
}

// Family is the processes that a bound lease has now.
type Family struct {
	Lease   string
	Holder  record.Holder
	Members []Member // oldest first
}

// Member is one living process of a family.
type Member struct {
	proc.ID
	UID     int
	Command string
}

// Binding returns what it takes to find the lease's family.
func (l *Lease) Binding() Binding {
	return Binding{Lease: l.ID, Key: l.Key, Holder: l.Holder, Orphans: l.Orphans}
}

// Attach makes another process the holder, and has its descendants count from now on.
func (l *Lease) Attach(holder record.Holder) {
	l.Holder = holder
	l.members = []Member{{ID: holder.ID, UID: l.Owner.UID}}
}

// SetMembers notes the lease's family. Once the holder is gone, the oldest few go into the record.
func (l *Lease) SetMembers(members []Member) {
	const maxOrphans = 4
	l.members = members
	if l.HasMember(l.Holder.ID) {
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

// IsDescendant reports whether the process descends from the lease's attached holder.
func (l *Lease) IsDescendant(process gpu.Process) bool {
	return l.Holder.Attached && (slices.Contains(process.Lineage, l.Holder.ID) || l.HasMember(process.ID))
}

// MembersToStop returns the processes of the family that end with the lease.
// The holder is left to report how its command ended, and a process that has become another user's is not the owner's to end.
func (l *Lease) MembersToStop() []gpu.Process {
	var all []gpu.Process
	for _, member := range l.members {
		if member.ID != l.Holder.ID && (member.UID == l.Owner.UID || l.Owner.UID == 0) {
			all = append(all, gpu.Process{ID: member.ID, UID: member.UID, Command: member.Command})
		}
	}
	return all
}

// Members returns the lease's family, to be read only.
func (l *Lease) Members() []Member { return l.members }

// IsNestedIn reports whether, if two bound leases have a process in common, this one's command was started by the other's.
func (l *Lease) IsNestedIn(other *Lease) bool {
	return cmp.Or(cmp.Compare(l.Holder.Start, other.Holder.Start), cmp.Compare(l.Holder.PID, other.Holder.PID)) > 0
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
	if depth := slices.Index(process.Lineage, l.Holder.ID); depth >= 0 && l.IsBound() {
		distance = 2 * depth
	}
	// A holder's own environment is from before its lease, so at the same depth the holder wins.
	if l.IsKeyIn(process) {
		distance = min(distance, 2*process.KeyDepth+1)
	}
	return distance, distance != math.MaxInt
}
