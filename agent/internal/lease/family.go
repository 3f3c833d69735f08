package lease

import (
	"slices"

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
	UID int
}

// Binding returns what it takes to find the lease's family.
func (l *Lease) Binding() Binding {
	return Binding{Lease: l.ID, Key: l.Key, Holder: l.Holder, Orphans: l.Orphans}
}

// Attach makes another process the holder, and has its descendants count from now on.
func (l *Lease) Attach(holder record.Holder) {
	l.Holder = holder
	l.Holder.Attached = true
	l.members = nil
}

// SetMembers notes the lease's family. Once the holder is gone, the oldest few go into the record.
func (l *Lease) SetMembers(members []Member) {
	const maxOrphans = 4
	l.members = members
	if l.hasMember(l.Holder.ID) {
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

func (l *Lease) hasMember(id proc.ID) bool {
	return slices.ContainsFunc(l.members, func(m Member) bool { return m.ID == id })
}

// IsDescendant reports whether the process descends from the lease's attached holder.
func (l *Lease) IsDescendant(process gpu.Process) bool {
	return l.Holder.Attached && (slices.Contains(process.Lineage, l.Holder.ID) || l.hasMember(process.ID))
}

// MembersToStop returns the processes of the family that end with the lease.
// The holder is left to report how its command ended, and a process that has become another user's is not the owner's to end.
func (l *Lease) MembersToStop() []gpu.Process {
	var all []gpu.Process
	for _, member := range l.members {
		if member.ID != l.Holder.ID && (member.UID == l.Owner.UID || l.Owner.UID == 0) {
			all = append(all, gpu.Process{ID: member.ID, UID: member.UID})
		}
	}
	return all
}
