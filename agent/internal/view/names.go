package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/ids"
)

// FindLease returns the id that a caller means: the text itself, that of the lease of a task, or that of the lease of that name.
// A lease that has ended is found only if no other has the name. An admin who has no lease of that name means another user's.
func (r Reader) FindLease(caller policy.Caller, text string) (string, *refusal.Error) {
	id := ids.Normalize(text)
	if r.State.Leases.Recall(id) != nil || id == "" {
		return id, nil
	}
	if running := r.State.Leases.Where(func(e *live.Entry) bool { return e.Task == id && e.IsLive() }); len(running) == 1 {
		return running[0].ID, nil
	}
	var own, others named
	for _, e := range slices.Concat(r.State.Leases.Ended, r.State.Leases.All) {
		if e.Name == text {
			pick(e.Owner, caller, &own, &others).add(e.ID, e.Owner, e.End.Reason == "")
		}
	}
	return r.choose(caller, "leases", text, own, others)
}

// FindJob is FindLease for a job or a task.
func (r Reader) FindJob(caller policy.Caller, text string) (string, *refusal.Error) {
	id, refused := r.Book.FindNamed(caller.UID, text)
	if whole, _ := record.SplitTaskID(id); refused != nil || id == "" || r.Book.Records()[whole] != nil {
		return id, refused
	}
	var others named
	for _, j := range r.Book.All() {
		if j.Draft.Name == text {
			others.add(j.ID, j.Draft.Owner, j.Finished.IsZero())
		}
	}
	return r.choose(caller, "jobs", text, named{}, others)
}

// FindReservation is FindLease for a reservation, or with a dot and a number for one of its dates. A reservation's name is the same for everyone.
func (r Reader) FindReservation(_ policy.Caller, text string) (string, *refusal.Error) {
	if whole, _ := record.SplitTaskID(ids.Normalize(text)); r.Reservations.Records()[whole] != nil {
		return ids.Normalize(text), nil
	}
	var found []string
	for _, one := range r.Reservations.All() {
		if number, isDate := strings.CutPrefix(text, one.Name+"."); one.Name != "" && isDate && strings.Trim(number, "0123456789") == "" {
			found = append(found, one.ID+"."+number)
		} else if one.Name == text {
			found = append(found, one.ID)
		}
	}
	return live.PickNamed("reservations", text, found, nil)
}

// Find is for a call that takes a lease, a job or a reservation. An id goes before a name, the caller's own name before another's,
// and the name of a job that is unfinished or still has leases before a lease's.
func (r Reader) Find(caller policy.Caller, text string) (string, *refusal.Error) {
	asUser := policy.Caller{User: caller.User}
	for _, whose := range []policy.Caller{asUser, caller} {
		if id, isKnown, refused := r.findLeaseOrJob(whose, text); isKnown || refused != nil {
			return id, refused
		}
	}
	return r.FindReservation(caller, text)
}

func (r Reader) findLeaseOrJob(caller policy.Caller, text string) (id string, isKnown bool, refused *refusal.Error) {
	if _, isLease := r.Lease(ids.Normalize(text)); isLease {
		return ids.Normalize(text), true, nil
	}
	jobID, refused := r.FindJob(caller, text)
	j, _, unknown := r.Book.Find(jobID)
	if refused != nil || (unknown == nil && (j.Finished.IsZero() || jobID == ids.Normalize(text))) {
		return jobID, true, refused
	}
	if running := r.jobsWithLeases(caller, text); len(running) > 0 {
		jobID, refused = live.PickNamed("of your jobs", text, running, nil)
		return jobID, true, refused
	}
	leaseID, refused := r.FindLease(caller, text)
	// A job finishes before its last leases have been taken down, and those do not take the name from it.
	if e := r.State.Leases.Find(leaseID); unknown == nil && refused == nil && (e == nil || (e.Task != "" && e.IsEnding())) {
		return jobID, true, nil
	}
	return leaseID, r.State.Leases.Recall(leaseID) != nil, refused
}

// jobsWithLeases returns the caller's jobs of that name whose tasks still have leases. A job that is lost can, and so can one that a repair has not found.
func (r Reader) jobsWithLeases(caller policy.Caller, name string) []string {
	var found []string
	for _, e := range r.State.Leases.All {
		id, _ := record.SplitTaskID(e.Task)
		if id != "" && name != "" && e.Name == name && e.Owner.UID == caller.UID && e.IsLive() && !slices.Contains(found, id) {
			found = append(found, id)
		}
	}
	return found
}

// named is the leases or jobs that have one name.
type named struct {
	current, past []string
	described     []string // the current ones, with their owners
}

func (n *named) add(id string, owner record.User, isCurrent bool) {
	if isCurrent {
		n.current = append(n.current, id)
		n.described = append(n.described, fmt.Sprintf("%s (%s)", id, owner.Name))
	} else {
		n.past = append(n.past, id)
	}
}

func pick(owner record.User, caller policy.Caller, own, others *named) *named {
	if owner.UID == caller.UID {
		return own
	}
	return others
}

// choose takes the caller's own even if that is over, so that repeating a call never reaches another user's work.
func (r Reader) choose(caller policy.Caller, what, name string, own, others named) (string, *refusal.Error) {
	if len(own.current)+len(own.past) > 0 || !caller.IsAdmin(r.Config) {
		return live.PickNamed("of your "+what, name, own.current, own.past)
	}
	if len(others.current) > 1 {
		return live.PickNamed(what, name, others.described, nil)
	}
	return live.PickNamed(what, name, others.current, others.past)
}
