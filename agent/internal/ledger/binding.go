package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

const (
	finishedDetail = "its command has finished"
	maxEntered     = 256
)

// Bindings returns what is to be followed, by id: the leases that are bound or have been entered, and the jobs' supervisors.
func (l *Ledger) Bindings() map[string]lease.Binding {
	all := map[string]lease.Binding{}
	for _, e := range l.entries {
		if e.IsGranted() && (e.Holder.Boot == l.boot || e.Pause.Boot == l.boot) {
			all[e.ID] = e.Binding()
		}
	}
	for _, j := range l.openJobs {
		all[j.ID] = lease.Binding{Lease: j.ID, Holder: j.Supervisor, IsJob: true}
	}
	return all
}

// AnyBound reports whether there may be processes to follow.
func (l *Ledger) AnyBound() bool { return l.anyBound || len(l.openJobs) > 0 }

// Families says which processes some bound leases have now.
type Families []lease.Family

func (families Families) apply(l *Ledger) {
	for _, family := range families {
		l.noteFamily(family)
	}
}

func (l *Ledger) noteFamily(family lease.Family) {
	if j := l.jobs[family.Lease]; j != nil && j.Supervisor == family.Holder && len(family.Members) == 0 {
		l.loseJob(j, "its supervisor was killed")
	}
	e := l.byID[family.Lease]
	if e == nil || e.Holder != family.Holder || !slices.Equal(e.Entered, family.Entered) {
		return // the report is about a holder that has been replaced since
	}
	if e.Holder.Boot == "" && e.Pause.Stage == "" {
		return // it is about a pause that is over
	}
	e.SetMembers(family.Members)
	isOver := len(family.Members) == 0 || (e.Terms.InProcess && !e.HasMember(e.Holder.ID))
	if isOver && e.IsLive() && e.IsBound() {
		l.end(e, record.Finished, finishedDetail)
	}
}

// Attach makes the caller the holder of a bound lease, or has it enter any lease. It is answered when the limits on its cgroup are in place.
type Attach struct {
	Ticket Ticket
	Caller policy.Caller
	ID     string
	Enter  bool // the lease does not end with the caller
	Cgroup string
}

// MayAttach returns the lease if the caller may attach to it.
func (l *Ledger) MayAttach(attach Attach) (LeaseView, *refusal.Error) {
	caller := attach.Caller
	e, refused := l.findLive(attach.ID, caller)
	if refused != nil {
		return LeaseView{}, refused
	}
	switch {
	case e.Owner.UID != caller.UID:
		refused = refusal.New(refusal.NotOwner, "lease %s belongs to %s; only its owner can run a command on it", e.ID, e.Owner.Name)
	case attach.Enter && e.IsInPause():
		refused = refusal.New(refusal.Invalid, "lease %s is paused; `fracgpuctl unpause %[1]s` brings it back", e.ID)
	case attach.Enter && e.IsBound() && !e.Holder.Attached:
		refused = refusal.New(refusal.Invalid, "the command of lease %s has not started yet", e.ID)
	case attach.Enter && len(e.Entered) >= maxEntered:
		refused = refusal.New(refusal.TooMany, "lease %s has the limit of %d commands in it", e.ID, maxEntered)
	case !attach.Enter && (!e.IsBound() || (e.Holder.Attached && e.Holder.ID != caller.Process)):
		refused = refusal.New(refusal.Invalid, "lease %s was not asked for with bind_to_caller, or has its process already", e.ID)
	default:
		refused = caller.CheckVisible()
	}
	return l.viewOf(e), refused
}

func (attach Attach) apply(l *Ledger) {
	if _, refused := l.MayAttach(attach); refused != nil {
		l.refuse(attach.Ticket, refused)
		return
	}
	e := l.byID[attach.ID]
	switch process := attach.Caller.Process; {
	case e.HasAttached(process):
	case attach.Enter:
		e.Holder = record.Holder{ID: e.Holder.ID, Boot: l.boot, Attached: true, Cgroup: attach.Cgroup}
		e.Entered = append(slices.Clip(e.Entered), process)
		e.Adopt(process)
	default:
		e.Holder = record.Holder{ID: process, Boot: l.boot, Attached: true, Cgroup: attach.Cgroup}
		e.Adopt(process)
	}
	e.attaching = append(e.attaching, attach.Ticket)
}

func (l *Ledger) answerAttach(e *entry) {
	if len(e.attaching) == 0 || (e.IsLive() && e.anyAllocation((*card.Allocation).AwaitsWorker)) {
		return
	}
	for _, ticket := range e.attaching {
		if e.IsLive() {
			l.replyOnceStored(ticket, l.viewOf(e))
		} else {
			l.refuse(ticket, e.refuseAsEnding())
		}
	}
	e.attaching = nil
}
