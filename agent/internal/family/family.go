// Package family follows the processes that a bound lease lasts for: its holder, and all that descend from it.
package family

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/signals"
)

// Tracker remembers each family, so that a child is still known after its parent has exited.
// It is not safe for concurrent use.
type Tracker struct {
	families map[string]*family
	watch    proc.Watch
	isStable bool // the last scan of all found no change, and every child would be found in a cgroup
}

// NeedsScan reports whether putting the next scan off could miss an exit, or lose a child.
func (t *Tracker) NeedsScan() bool { return !t.isStable || !t.watch.AllAlive() }

type family struct {
	holder  record.Holder
	entered []proc.ID
	members map[proc.ID]int // uid
}

// Scan returns the families that have changed, of the given leases or else of all.
// A thorough scan also walks the process tree where a cgroup makes that needless.
func (t *Tracker) Scan(bindings map[string]lease.Binding, thorough bool, only ...string) []lease.Family {
	if t.families == nil {
		t.families = map[string]*family{}
	}
	maps.DeleteFunc(t.families, func(lease string, _ *family) bool {
		_, bound := bindings[lease]
		return !bound
	})
	s := scan{watch: &t.watch, thorough: thorough, supervisors: map[proc.ID]bool{}}
	s.table = sync.OnceValue(func() proc.Table {
		read, _ := proc.ReadTable()
		return read
	})
	for _, binding := range bindings {
		if binding.IsJob {
			s.supervisors[binding.Holder.ID] = true
		}
	}
	if len(only) == 0 {
		defer t.watch.Sweep()
	}
	var changed []lease.Family
	for _, binding := range bindings {
		if len(only) > 0 && !slices.Contains(only, binding.Lease) {
			continue
		}
		f := t.families[binding.Lease]
		fresh := f == nil || f.holder != binding.Holder || !slices.Equal(f.entered, binding.Entered)
		if f == nil || f.holder.ID != binding.Holder.ID {
			f = &family{}
			t.families[binding.Lease] = f
		}
		f.holder = binding.Holder
		f.entered = binding.Entered
		if members := f.find(binding, s); fresh || !maps.Equal(members, f.members) {
			f.members = members
			changed = append(changed, f.report(binding))
		}
	}
	t.isStable = len(changed) == 0 && (t.isStable || len(only) == 0)
	for _, binding := range bindings {
		isFollowedByDescent := binding.Holder.Attached && binding.Holder.Cgroup == ""
		t.isStable = t.isStable && !isFollowedByDescent
	}
	return changed
}

// scan is what the families of one Scan share.
type scan struct {
	watch       *proc.Watch
	table       func() proc.Table
	thorough    bool
	supervisors map[proc.ID]bool
}

// isOfAJob reports whether the process belongs to a job that was submitted from inside the lease.
func (s scan) isOfAJob(id proc.ID, binding lease.Binding) bool {
	if len(s.supervisors) == 0 || id == binding.Holder.ID {
		return false
	}
	for _, ancestor := range proc.Lineage(id.PID) {
		if ancestor.ID == binding.Holder.ID || slices.Contains(binding.Entered, ancestor.ID) {
			return false
		}
		if s.supervisors[ancestor.ID] {
			return true
		}
	}
	return false
}

func (f *family) find(binding lease.Binding, s scan) map[proc.ID]int {
	members, living := map[proc.ID]int{}, map[int]bool{}
	add := func(id proc.ID) {
		if uid, known := f.members[id]; known && s.watch.Alive(id) && !s.supervisors[id] {
			members[id] = uid
			living[id.PID] = true
		} else if uid, err := id.UID(); err == nil && !s.isOfAJob(id, binding) {
			members[id] = uid
			living[id.PID] = true
		}
	}
	for _, id := range append(binding.Paused, binding.Holder.ID) {
		add(id)
	}
	if !binding.Holder.Attached {
		return members
	}
	for _, id := range slices.AppendSeq(slices.Concat(binding.Entered, binding.Orphans), maps.Keys(f.members)) {
		add(id)
	}
	if binding.Holder.Cgroup != "" {
		for _, pid := range pidsIn(binding.Holder.Cgroup) {
			if living[pid] {
				continue
			} else if info, err := proc.Find(pid); err == nil {
				add(info.ID)
			}
		}
	}
	if binding.Holder.Cgroup == "" || s.thorough {
		for _, id := range slices.Collect(maps.Keys(members)) {
			for _, descendant := range s.table().Descendants(id.PID) {
				add(descendant.ID)
			}
		}
	}
	if len(members) > 0 || binding.Holder.PID == 0 {
		return members
	}
	// A task leads a process group. With that and its cgroup both empty, a search of all processes is not worth its cost.
	if binding.IsTask && binding.Holder.Cgroup != "" && errors.Is(syscall.Kill(-binding.Holder.PID, 0), syscall.ESRCH) {
		return members
	}
	// Before the lease is ended: an orphan that was born between two scans still has the lease's key.
	for _, siblings := range s.table() {
		for _, process := range siblings {
			if process.Start >= binding.Holder.Start && proc.Getenv(process.PID, record.KeyVariable) == binding.Key {
				add(process.ID)
			}
		}
	}
	return members
}

func (f *family) report(binding lease.Binding) lease.Family {
	report := lease.Family{Lease: binding.Lease, Holder: binding.Holder, Entered: binding.Entered}
	for id, uid := range f.members {
		info, _ := proc.Find(id.PID)
		// `fracgpuctl run` keeps a helper beside the command, which it ends itself.
		isHoldersChild := info.Parent == binding.Holder.PID || slices.ContainsFunc(binding.Entered, func(root proc.ID) bool { return root.PID == info.Parent })
		if isHoldersChild && slices.Equal(proc.Arguments(id.PID), []string{signals.WitnessName}) {
			continue
		}
		report.Members = append(report.Members, lease.Member{ID: id, UID: uid, Command: info.PrintableCommand()})
	}
	slices.SortFunc(report.Members, func(a, b lease.Member) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID)) })
	return report
}
