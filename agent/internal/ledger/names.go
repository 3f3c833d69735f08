package ledger

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

func toID(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// FindLease returns the id that a user means: the text itself, that of the lease of a task, or that of their lease of that name.
// A lease that has ended is found only if no other has the name.
func (l *Ledger) FindLease(uid int, text string) (string, *refusal.Error) {
	id := toID(text)
	if _, known := l.Lease(id); known || id == "" {
		return id, nil
	}
	if running := l.entriesWhere(func(e *entry) bool { return e.Task == id && e.IsLive() }); len(running) == 1 {
		return running[0].ID, nil
	}
	var live, past []string
	for _, view := range l.ended {
		if view.Owner.UID == uid && view.Name == text {
			past = append(past, view.ID)
		}
	}
	for _, e := range l.entriesWhere(func(e *entry) bool { return e.Owner.UID == uid && e.Name == text && !e.standsIn() }) {
		if e.IsEnding() {
			past = append(past, e.ID)
		} else {
			live = append(live, e.ID)
		}
	}
	return pickNamed("leases", text, live, past)
}

// FindJob is FindLease for a job or a task.
func (l *Ledger) FindJob(uid int, text string) (string, *refusal.Error) {
	id := toID(text)
	if jobID, _ := record.SplitTaskID(id); l.jobs[jobID] != nil || id == "" {
		return id, nil
	}
	var open, past []string
	for _, j := range l.allJobs() {
		switch {
		case j.Draft.Owner.UID != uid || j.Draft.Name != text:
		case j.Finished.IsZero():
			open = append(open, j.ID)
		default:
			past = append(past, j.ID)
		}
	}
	return pickNamed("jobs", text, open, past)
}

// Find is for a call that takes a lease as well as a job. An id goes before a name, and an unfinished job's name before a lease's.
func (l *Ledger) Find(uid int, text string) (string, *refusal.Error) {
	if _, isLease := l.Lease(toID(text)); isLease {
		return toID(text), nil
	}
	jobID, refused := l.FindJob(uid, text)
	j, _, unknown := l.findTask(jobID)
	if refused != nil || (unknown == nil && (j.Finished.IsZero() || jobID == toID(text))) {
		return jobID, refused
	}
	leaseID, refused := l.FindLease(uid, text)
	if unknown == nil && refused == nil && l.byID[leaseID] == nil {
		return jobID, nil
	}
	return leaseID, refused
}

func pickNamed(what, name string, current, past []string) (string, *refusal.Error) {
	switch {
	case len(current) > 1:
		return "", refusal.New(refusal.Invalid, "%d of your %s have the name %q; give one of their ids: %s", len(current), what, name, explain.List(current))
	case len(current) == 1:
		return current[0], nil
	case len(past) > 0:
		return past[len(past)-1], nil
	default:
		return toID(name), nil
	}
}

var (
	plainName   = regexp.MustCompile(`^[\w-]{0,63}[[:alnum:]]$`)
	notForAlias = regexp.MustCompile(`[^\w-]+`)
)

// giveAlias gives a named lease a name for containers, unless another has it. The owner's uid in it keeps it from other users.
func (l *Ledger) giveAlias(e *entry) {
	if e.Name == "" || e.IsBound() {
		return
	}
	alias := fmt.Sprintf("%d-%s", e.Owner.UID, e.Name)
	if !plainName.MatchString(e.Name) {
		sum := sha256.Sum256([]byte(e.Name))
		alias = fmt.Sprintf("%d_%.40s-%x", e.Owner.UID, notForAlias.ReplaceAllString(e.Name, "_"), sum[:4])
	}
	if !slices.ContainsFunc(l.entries, func(other *entry) bool { return other.Alias == alias && other.IsLive() }) {
		e.Alias = alias
	}
}
