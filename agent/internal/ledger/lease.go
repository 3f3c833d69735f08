package ledger

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

type lease struct {
	Lease   // its Grants are stale; the holds have them
	holds   []*hold
	request *request // until it is answered

	granted   bool   // false while its request waits; only granted leases are stored
	restoring bool   // a device of it was lost and is not back yet
	ticket    Ticket // the only caller that has been told of it; 0 when that is unknown or there were several
	dirty     bool

	published bool   // as a container device
	note      string // the last thing that was done to its processes
	family    []Member
	attaching []Ticket

	borrowing, idleWarned bool
	activeAt              time.Time
	stats                 Stats // ahead of those in the record
	statsAt, statsSavedAt time.Time

	endSeq   uint64
	stopping bool
}

// hold ties a grant to its card.
type hold struct {
	Grant
	lease     *lease
	index     int
	card      *card // nil while it has no place
	admitted  bool  // the card's worker has let it in
	processes []gpu.Process
	joinedAt  time.Time // when it last gained a process
}

func (le *lease) ending() bool { return le.End.Reason != "" }

func (le *lease) record() Lease {
	record := le.Lease
	record.Grants = nil
	for _, h := range le.holds {
		record.Grants = append(record.Grants, h.Grant)
	}
	return record
}

func (le *lease) ready() bool {
	return len(le.holds) > 0 && !slices.ContainsFunc(le.holds, func(h *hold) bool { return !h.ready() })
}

func (le *lease) busy() bool {
	return slices.ContainsFunc(le.holds, func(h *hold) bool { return len(h.processes) > 0 })
}

// unseen reports whether a card of the lease has yet to be looked at by this daemon.
func (l *Ledger) unseen(le *lease) bool {
	return slices.ContainsFunc(le.holds, func(h *hold) bool {
		return h.card != nil && h.card.seen == 0 && (!l.host.Surveyed || h.card.healthy())
	})
}

func (h *hold) ready() bool { return h.admitted && h.device() != "" }

// device returns the UUID of the hold's device, or "" while the card does not have that shape.
func (h *hold) device() string {
	switch c := h.card; {
	case c == nil || c.seen == 0:
		return ""
	case h.Instance != 0:
		return findInstance(c.Instances, h.Instance).Units[h.Unit].UUID
	case c.state.MIG:
		return ""
	}
	return h.Card
}

func (l *Ledger) randomText(length int) string {
	// No vowels, so no words, and nothing that looks like something else.
	const alphabet = "23456789bcdfghjkmnpqrstvwxz"
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[l.random.IntN(len(alphabet))]
	}
	return string(text)
}

func (l *Ledger) newID() string {
	for {
		// A letter keeps YAML and spreadsheets from reading the id as a number.
		if id := l.randomText(6); l.byID[id] == nil && strings.Trim(id, "23456789") != "" {
			return id
		}
	}
}

func (l *Ledger) add(le *lease) {
	l.leases = append(l.leases, le)
	l.byID[le.ID] = le
}

func (l *Ledger) attach(le *lease, grants []Grant) {
	for _, grant := range grants {
		h := &hold{lease: le, index: len(le.holds)}
		le.holds = append(le.holds, h)
		l.seat(h, grant)
	}
}

func (l *Ledger) seat(h *hold, grant Grant) {
	h.Grant = grant
	if grant.Card != "" {
		h.card = l.cardFor(grant.Card)
		h.card.holds = append(h.card.holds, h)
	}
}

func (h *hold) unseat() {
	if h.card != nil {
		h.card.holds = slices.DeleteFunc(h.card.holds, func(other *hold) bool { return other == h })
	}
	h.card, h.admitted, h.processes = nil, false, nil
	h.Card, h.Instance, h.Unit, h.Gated = "", 0, 0, false
	h.lease.dirty = true
}

func (le *lease) detach() {
	for _, h := range le.holds {
		h.unseat()
	}
	le.holds = nil
}

func (l *Ledger) remove(le *lease) {
	l.changed = l.changed || len(le.holds) > 0
	le.detach()
	l.leases = slices.DeleteFunc(l.leases, func(other *lease) bool { return other == le })
	delete(l.byID, le.ID)
	if le.granted {
		l.out.Changes.putLease(le.ID, nil)
	}
}

// advance moves a granted lease on through its life.
func (l *Ledger) advance(le *lease) {
	if !le.granted {
		return
	}
	if !le.ending() && le.bound() && le.Holder.Boot != l.boot {
		l.end(le, Finished, "its command ended with a reboot")
	}
	if !le.ending() {
		l.watchExpiry(le)
	}
	if !le.ending() {
		l.measure(le)
		l.watchIdle(le)
	}
	l.answerAttach(le)
	if le.ending() {
		l.windDown(le)
	} else {
		l.restore(le)
		l.publish(le)
	}
}

func (l *Ledger) publish(le *lease) {
	if !le.published && !le.restoring && le.ready() && l.host.Surveyed {
		le.published = true
		l.out.Published = append(l.out.Published, l.viewOf(le))
	}
}

func (l *Ledger) end(le *lease, reason EndReason, detail string) {
	le.End, le.endSeq, le.dirty = End{Reason: reason, Detail: detail, At: l.now}, l.seq, true
	l.changed = true
	l.out.Withdrawn = append(l.out.Withdrawn, le.ID)
	l.notify("ending", le, detail).Reason = string(reason)
}

// windDown ends the lease's processes, and frees its room once a look has found none left.
func (l *Ledger) windDown(le *lease) {
	var running []gpu.Process
	unsure, blind := !l.host.Surveyed, false
	for _, h := range le.holds {
		if h.card == nil {
			continue
		}
		running = append(running, h.processes...)
		if h.card.healthy() {
			h.card.lookAfter(le.endSeq)
			unsure = unsure || h.card.seen < le.endSeq
		} else {
			blind = true
		}
	}
	running = append(running, le.relatives()...)
	grace, reclaimed := l.config.Policy.GracePeriod, slices.Contains([]EndReason{Expired, Idle, Preempted}, le.End.Reason)
	for _, process := range running {
		// A relative's GPU context shows only in a look, and an MPS client must not be signalled as a plain process.
		if (process.Card != "" || !unsure) && l.stop(process, max(grace.Duration, time.Nanosecond), reclaimed) && !le.stopping {
			le.stopping = true
			l.notify("stopping", le, fmt.Sprintf("%s; its processes have %s to exit", le.End.Detail, grace))
		}
	}
	// A card that cannot be looked at never shows the processes gone. Any that outlive
	// the KILL turn up as unleased when it is back, and that keeps their room.
	if unsure || (len(running) > 0 && (!blind || l.now.Sub(le.End.At) < grace.Duration+2*killInterval)) {
		return
	}
	view := l.viewOf(le)
	view.State = StateEnded
	l.remember(view)
	notice := l.notify("ended", le, le.End.Detail)
	notice.Reason, notice.Held = string(le.End.Reason), l.holding(le)
	if le.Terms.Destroy {
		le.doomInstances()
	}
	l.remove(le)
}

func (l *Ledger) remember(ended LeaseView) {
	const remembered = 256
	l.ended = append(l.ended[max(0, len(l.ended)+1-remembered):], ended)
}

// doomInstances has the lease's instances destroyed instead of kept warm. No other lease was let into them.
func (le *lease) doomInstances() {
	for _, h := range le.holds {
		if h.card != nil && h.Instance != 0 {
			in := findInstance(h.card.Instances, h.Instance)
			in.Doomed, h.card.dirty = !in.Foreign, true
		}
	}
}
