package ledger

import (
	"slices"
	"time"
)

const (
	// Before refusing, the ledger looks at the cards again, and waits this long for the answer.
	secondLookPatience = time.Second
	// How long past the grace period a request waits for room that is being freed.
	freeingPatience = 30 * time.Second
)

// request is an Ask that has not been answered. It is not stored: after a restart its client asks again.
type request struct {
	Ask
	tickets []Ticket
	leases  []*lease
	arrived time.Time
	since   uint64 // failures and looks from this event on are news to the request
	waiting string // for what, in words

	size             amount // on an empty host; worked out when it is first needed
	queued, entitled bool
	served           bool // in this pass
	position         int
	freeingSince     time.Time
	rounds           rounds
}

func (r *request) placed() bool { return len(r.leases[0].holds) > 0 }

func (r *request) want() want { return r.leases[0].want(r.since) }

func (l *Ledger) sizeOf(r *request) amount {
	if r.size.leases == 0 {
		r.size = amountOf(l.idealRooms().placeAll(r.want(), len(r.leases)))
	}
	return r.size
}

func (le *lease) want(since uint64) want {
	w := want{Spec: le.Spec, uid: le.Owner.UID, since: since, private: le.Terms.Destroy, flock: le.flock()}
	if le.Terms.HardOnly && w.Isolation == Any {
		w.Isolation = Hard
	}
	return w
}

// flock names the leases that should be on different cards.
func (le *lease) flock() string {
	if !le.Terms.Spread {
		return ""
	}
	return le.Name
}

func (l *Ledger) unplace(r *request) {
	l.changed = true
	for _, le := range r.leases {
		le.detach()
	}
}

// complete grants a request whose devices are all ready, or sends it back to be placed again.
func (l *Ledger) complete(r *request) {
	ready := true
	for _, le := range r.leases {
		for _, h := range le.holds {
			if h.card == nil || h.card.unfitness() != "" || h.card.Drained || (h.ready() && sharings[h.Isolation].crowded(h.card.room(everyLease), h.Grant)) {
				l.unplace(r)
				return
			}
			ready = ready && h.ready()
		}
	}
	if !ready {
		return
	}
	for _, le := range r.leases {
		le.granted, le.dirty = true, true
		le.start(l.now)
		for _, h := range le.holds {
			for _, process := range h.card.strays {
				h.Bystanders = append(h.Bystanders, process.ID)
			}
		}
		l.publish(le)
		if len(r.tickets) == 1 {
			le.ticket = r.tickets[0]
		}
		l.notify("granted", le, le.Spec.Share.Describe()+" on "+le.describeDevices()).Waited = l.now.Sub(r.arrived)
	}
	for _, ticket := range r.tickets {
		l.reply(ticket, l.viewsOf(r.leases)...)
	}
	l.forget(r)
	l.changed = l.changed || len(l.requests) > 0 || len(r.leases) > 1 // waiters may now preempt it; replicas reach other cards
}

func (le *lease) start(now time.Time) {
	le.Created = now
	if le.TTL > 0 {
		le.Expires = now.Add(le.TTL)
	}
}

// lookAgain reports whether a card has not been looked at since the request came: what is in the way may have left.
func (l *Ledger) lookAgain(r *request) bool {
	if l.now.Sub(r.arrived) >= secondLookPatience {
		return false
	}
	w := r.want()
	stale := false
	for _, c := range l.cards {
		if c.healthy() && c.seen < r.since && w.selects(c) {
			c.lookAfter(r.since)
			l.awaited[c], stale = true, true
		}
	}
	return stale
}

// noteLook has the queue served again when the last of the looks that it waits for has come.
func (l *Ledger) noteLook(c *card) {
	if l.awaited[c] && c.seen >= c.lookWanted {
		delete(l.awaited, c)
		l.changed = l.changed || len(l.awaited) == 0
	}
}

// learnProfiles turns MIG on for a card whose driver lists no profiles while it is off, and reports whether to wait for that.
func (l *Ledger) learnProfiles(r *request) bool {
	w := r.want()
	if r.DryRun || !slices.Contains(w.isolations(), MIG) || !slices.ContainsFunc(l.cards, (*card).hidesProfiles) {
		return false
	}
	for _, room := range l.rooms(everyLease) {
		if room.closedTo(w) == nil && room.hidesProfiles() && room.forbids(MIG) == nil && room.cannotBecome(true, w) == nil {
			room.probing, r.waiting = true, "enabling MIG to read the card's profiles"
			room.retryNow()
			return true
		}
	}
	return false
}

func (l *Ledger) answerDryRun(r *request, grants [][]Grant) {
	var views []LeaseView
	for i, le := range r.leases {
		le.start(l.now)
		for _, grant := range grants[i] {
			le.holds = append(le.holds, &hold{Grant: grant, lease: le, card: l.cardFor(grant.Card)})
		}
		views = append(views, l.viewOf(le))
	}
	l.reply(r.Ticket, views...)
	l.forget(r)
}

func (l *Ledger) turnDown(r *request, refusal *Refusal) {
	for _, ticket := range r.tickets {
		l.deny(ticket, refusal)
	}
	if !r.DryRun {
		l.out.Notices = append(l.out.Notices, Notice{Time: l.now, Kind: "refused", Owner: r.Caller.User, Message: refusal.Message, Reason: string(refusal.Reason)})
	}
	l.drop(r)
}

func (l *Ledger) drop(r *request) {
	l.changed = l.changed || r.queued
	for _, le := range r.leases {
		l.remove(le)
	}
	l.forget(r)
}

func (l *Ledger) forget(r *request) {
	for _, le := range r.leases {
		le.request = nil
	}
	l.requests = slices.DeleteFunc(l.requests, func(other *request) bool { return other == r })
}

// replacePending sends the requests that wait for a device on this card back to be placed again.
func (l *Ledger) replacePending(c *card) {
	for _, h := range slices.Clone(c.holds) {
		if h.card != nil && !h.lease.granted && h.device() == "" {
			l.unplace(h.lease.request)
		}
	}
}
