package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Caller is the peer of a call.
type Caller struct {
	User
	Groups  []string
	Process proc.ID // zero when it is in another pid namespace
	// Operator is true for root, and for the account that the daemon itself runs as.
	Operator bool
}

// IsAdmin reports whether the caller may change anyone's lease.
func (l *Ledger) IsAdmin(caller Caller) bool {
	return caller.Operator || slices.Contains(caller.Groups, l.config.Access.AdminGroup)
}

// CheckAdmin refuses a caller who is no admin.
func (l *Ledger) CheckAdmin(caller Caller, doing string) *Refusal {
	if l.IsAdmin(caller) {
		return nil
	}
	return refuse(ReasonNotAllowed, "only root or group %s may %s", l.config.Access.AdminGroup, doing)
}

// owned finds a granted lease that the caller may change.
func (l *Ledger) owned(id string, caller Caller) (*lease, *Refusal) {
	le := l.byID[id]
	if le == nil || !le.granted {
		if past, found := l.Lease(id); found && past.State == StateEnded {
			return nil, cmp.Or(l.checkOwner(past.Lease, caller), refuse(ReasonEnded, "lease %s has ended: %s", id, past.End.Detail))
		}
		return nil, NotFound(id)
	}
	return le, l.checkOwner(le.Lease, caller)
}

func (l *Ledger) checkOwner(record Lease, caller Caller) *Refusal {
	if record.Owner.UID == caller.UID || l.IsAdmin(caller) {
		return nil
	}
	return refuse(ReasonNotOwner, "lease %s belongs to %s; only its owner, root or group %s may change it",
		record.ID, record.Owner.Name, l.config.Access.AdminGroup)
}

// live is owned for a lease that must not be ending.
func (l *Ledger) live(id string, caller Caller) (*lease, *Refusal) {
	le, refusal := l.owned(id, caller)
	if refusal == nil && le.ending() {
		return nil, refuse(ReasonEnded, "lease %s is ending: %s", id, le.End.Detail)
	}
	return le, refusal
}

// Release ends a lease. Releasing it again is no error.
type Release struct {
	Ticket   Ticket
	Caller   Caller
	ID       string
	Finished bool
}

func (e Release) apply(l *Ledger) {
	le, refusal := l.owned(e.ID, e.Caller)
	switch {
	case refusal != nil && refusal.Reason == ReasonEnded:
		past, _ := l.Lease(e.ID)
		l.reply(e.Ticket, past)
	case refusal != nil:
		l.deny(e.Ticket, refusal)
	default:
		if !le.ending() && e.Finished && e.Caller.UID == le.Owner.UID {
			l.end(le, Finished, finishedDetail)
		} else if !le.ending() {
			l.end(le, Released, "released by "+e.Caller.Name)
		}
		l.reply(e.Ticket, l.viewOf(le))
	}
}

// Label notes which container uses a lease.
type Label struct {
	Ticket    Ticket
	Caller    Caller
	ID        string
	Container Container
}

func (e Label) apply(l *Ledger) {
	le, refusal := l.live(e.ID, e.Caller)
	if refusal = cmp.Or(l.CheckAdmin(e.Caller, "label a lease"), refusal); refusal != nil {
		l.deny(e.Ticket, refusal)
		return
	}
	le.Container, le.dirty = e.Container, true
	l.reply(e.Ticket, l.viewOf(le))
}

// Renew makes a lease last TTL from now.
type Renew struct {
	Ticket Ticket
	Caller Caller
	ID     string
	TTL    time.Duration // 0 means as long as last time
}

func (e Renew) apply(l *Ledger) {
	le, refusal := l.live(e.ID, e.Caller)
	if refusal == nil {
		refusal = l.checkTTL(e.TTL, le.Class)
	}
	if refusal != nil {
		l.deny(e.Ticket, refusal)
		return
	}
	if ttl := cmp.Or(e.TTL, min(le.TTL, l.maxTTL(le.Class))); ttl > 0 {
		le.TTL, le.Expires, le.Warned, le.dirty = ttl, l.now.Add(ttl), false, true
		l.notify("renewed", le, fmt.Sprintf("renewed for %s by %s", share.FormatDuration(ttl), e.Caller.Name))
	}
	l.reply(e.Ticket, l.viewOf(le))
}

func (l *Ledger) watchExpiry(le *lease) {
	notice := min(l.config.Policy.ExpiryWarning.Duration, le.TTL/2)
	if le.Expires.IsZero() || l.now.Before(le.Expires.Add(-notice)) || l.unseen(le) {
		return
	}
	overdue := !l.now.Before(le.Expires)
	if overdue && (le.Warned || notice == 0 || !le.busy()) {
		l.end(le, Expired, "expired after "+share.FormatDuration(le.TTL))
	} else if !le.Warned {
		if overdue {
			le.Expires = l.now.Add(notice) // the daemon was down, and running work is owed its warning
		}
		le.Warned, le.dirty = true, true
		l.notify("expiring", le, fmt.Sprintf("expires in %s; keep it with `fracgpuctl renew %s`",
			share.FormatDuration(le.Expires.Sub(l.now)), le.ID))
	}
}
