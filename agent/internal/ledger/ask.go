package ledger

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
)

// Ask requests a lease.
type Ask struct {
	Ticket      Ticket
	Caller      Caller
	Spec        Spec
	TTL         time.Duration // 0 means the default
	Name        string
	RequestID   string
	Class, Team string
	Idle        time.Duration
	Wait        bool
	WaitFor     time.Duration // 0 means for as long as it takes
	NoExpiry    bool
	DryRun      bool
	Replicas    int  // how many leases, all or none; 0 means 1
	Bound       bool // to the life of the caller's process
}

func (e Ask) apply(l *Ledger) {
	if l.repeat(e) {
		return
	}
	if l.diskErr != nil {
		l.deny(e.Ticket, StorageRefusal(l.diskErr))
		return
	}
	r := &request{Ask: e, tickets: []Ticket{e.Ticket}, since: l.seq, arrived: l.now}
	record, refusal := l.draft(e)
	if refusal = cmp.Or(refusal, l.checkBacklog(e)); refusal != nil {
		l.turnDown(r, refusal)
		return
	}
	for range max(e.Replicas, 1) {
		le := &lease{Lease: record, request: r}
		if !e.DryRun {
			le.ID, le.Key = l.newID(), l.randomText(20)
			l.add(le)
		}
		r.leases = append(r.leases, le)
	}
	l.requests = append(l.requests, r)
}

// maxBacklog is how many leases one user may be waiting for.
const maxBacklog = 1024

func (l *Ledger) checkBacklog(e Ask) *Refusal {
	count := max(e.Replicas, 1)
	for _, r := range l.requests {
		if r.Caller.UID == e.Caller.UID {
			count += len(r.leases)
		}
	}
	if count > maxBacklog {
		return refuse(ReasonTooMany, "%s would be waiting for more than the limit of %d leases", e.Caller.Name, maxBacklog)
	}
	return nil
}

// repeat answers a request whose id has been seen before.
func (l *Ledger) repeat(e Ask) bool {
	earlier := l.byRequestID(e.Caller.UID, e.RequestID)
	switch {
	case len(earlier) == 0 || e.DryRun:
		return false
	case earlier[0].Spec != e.Spec || len(earlier) != max(e.Replicas, 1) || earlier[0].bound() != e.Bound:
		l.deny(e.Ticket, refuse(ReasonInvalid, "request id %q already stands for lease %s, a different request (%s); use another id",
			e.RequestID, earlier[0].ID, earlier[0].Spec.Share.Describe()))
	case earlier[0].granted:
		for _, le := range earlier {
			le.ticket = 0
		}
		l.reply(e.Ticket, l.viewsOf(earlier)...)
	default:
		r := earlier[0].request
		r.tickets = append(r.tickets, e.Ticket)
	}
	return true
}

func (l *Ledger) byRequestID(uid int, requestID string) []*lease {
	var found []*lease
	for _, le := range l.leases {
		if requestID != "" && le.RequestID == requestID && le.Owner.UID == uid && !le.ending() {
			found = append(found, le)
		}
	}
	return found
}

func (s Spec) check() *Refusal {
	hard := s.Isolation == Any || s.Isolation == Hard
	switch {
	case s.Share.Cards > 0 && !hard:
		return refuse(ReasonInvalid, "a whole card is not shared through %s; drop --isolation, or ask for a fraction or a size", s.Isolation)
	case s.Share.IsProfile() && !hard && s.Isolation != MIG:
		return refuse(ReasonInvalid, "%s is a MIG profile; for %s ask for a fraction or a size", s.Share, s.Isolation)
	}
	return nil
}

func (l *Ledger) checkAccess(caller Caller) *Refusal {
	groups := l.config.Access.Groups
	if len(groups) == 0 || l.IsAdmin(caller) || config.InAny(caller.Groups, groups) {
		return nil
	}
	return refuse(ReasonNotAllowed, "%s may not lease here: access.groups allows only %s\nask an admin to add you to one of them",
		caller.Name, strings.Join(groups, ", "))
}

// Abandon says that a caller went away without its answer.
type Abandon struct{ Ticket Ticket }

func (e Abandon) apply(l *Ledger) {
	for _, r := range l.requests {
		if i := slices.Index(r.tickets, e.Ticket); i >= 0 {
			if r.tickets = slices.Delete(r.tickets, i, i+1); len(r.tickets) == 0 {
				l.drop(r)
			}
			return
		}
	}
	for _, le := range l.leases {
		if le.ticket == e.Ticket && !le.ending() {
			l.end(le, Abandoned, "its client went away before it got the answer")
		}
	}
}
