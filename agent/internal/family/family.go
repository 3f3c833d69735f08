// Package family follows the processes that a bound lease lasts for: its holder, and all that descend from it.
package family

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// Tracker remembers each family, so that a child is still known after its parent has exited.
// It is not safe for concurrent use.
type Tracker struct {
	families map[string]*family
	watch    proc.Watch
}

type family struct {
	holder  record.Holder
	members map[proc.ID]int // uid
}

// Scan returns the families that have changed. A thorough scan also walks the process tree where a cgroup makes that needless.
func (t *Tracker) Scan(bindings map[string]lease.Binding, thorough bool) []lease.Family {
	if t.families == nil {
		t.families = map[string]*family{}
	}
	maps.DeleteFunc(t.families, func(lease string, _ *family) bool {
		_, bound := bindings[lease]
		return !bound
	})
	table := sync.OnceValue(func() proc.Table {
		read, _ := proc.ReadTable()
		return read
	})
	defer t.watch.Sweep()
	var changed []lease.Family
	for _, binding := range bindings {
		f := t.families[binding.Lease]
		fresh := f == nil || f.holder != binding.Holder
		if fresh {
			f = &family{holder: binding.Holder}
			t.families[binding.Lease] = f
		}
		if members := f.find(binding, &t.watch, table, thorough); fresh || !maps.Equal(members, f.members) {
			f.members = members
			changed = append(changed, f.report(binding))
		}
	}
	return changed
}

func (f *family) find(binding lease.Binding, watch *proc.Watch, table func() proc.Table, thorough bool) map[proc.ID]int {
	members, living := map[proc.ID]int{}, map[int]bool{}
	add := func(id proc.ID) {
		if uid, known := f.members[id]; known && watch.Alive(id) {
			members[id] = uid
			living[id.PID] = true
		} else if uid, err := id.UID(); err == nil {
			members[id] = uid
			living[id.PID] = true
		}
	}
	add(binding.Holder.ID)
	if !binding.Holder.Attached {
		return members
	}
	for _, id := range slices.AppendSeq(slices.Clone(binding.Orphans), maps.Keys(f.members)) {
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
	if binding.Holder.Cgroup == "" || thorough {
		for _, id := range slices.Collect(maps.Keys(members)) {
			for _, descendant := range table().Descendants(id.PID) {
				add(descendant.ID)
			}
		}
	}
	if len(members) > 0 {
		return members
	}
	// Before the lease is ended: an orphan that was born between two scans still has the lease's key.
	for _, siblings := range table() {
		for _, process := range siblings {
			if process.Start >= binding.Holder.Start && proc.Getenv(process.PID, record.KeyVariable) == binding.Key {
				add(process.ID)
			}
		}
	}
	return members
}

func (f *family) report(binding lease.Binding) lease.Family {
	report := lease.Family{Lease: binding.Lease, Holder: binding.Holder}
	for id, uid := range f.members {
		info, _ := proc.Find(id.PID)
		report.Members = append(report.Members, lease.Member{ID: id, UID: uid, Command: info.PrintableCommand()})
	}
	slices.SortFunc(report.Members, func(a, b lease.Member) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID)) })
	return report
}
