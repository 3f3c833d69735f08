package ledger

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"unsafe"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/job"
	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/view"
)

// storedCopies is each record as it was last given to the disk. A record is stored when it differs from its copy,
// so no code need say what it has changed.
type storedCopies struct {
	leases       map[string]*record.Lease
	cards        map[string]*record.Card
	waiters      map[string]*record.Waiter
	jobs         map[string]*job.Job
	reservations map[string]*record.Reservation
	published    map[string]*record.Lease // as containers have it; nil if they cannot use it, and absent while that is unknown

	// Only what has been reconciled since the last comparison can differ.
	allTouched     bool
	touchedCards   []*card.Card
	touchedEntries []*live.Entry
}

// difference is what must be written.
type difference struct {
	record.Changes
	published []view.Lease // containers can use these from now on
	withdrawn []string     // and can no longer use these
}

func (d *difference) add(later difference) {
	d.Add(later.Changes)
	d.published = slices.DeleteFunc(d.published, func(one view.Lease) bool { return slices.Contains(later.withdrawn, one.ID) })
	d.published = append(d.published, later.published...)
	d.withdrawn = append(d.withdrawn, later.withdrawn...)
}

func copiesOf(stored record.State, waiters map[string]*record.Waiter, jobs map[string]*job.Job) storedCopies {
	copies := storedCopies{
		leases: map[string]*record.Lease{}, cards: map[string]*record.Card{}, published: map[string]*record.Lease{}, waiters: waiters, jobs: maps.Clone(jobs),
	}
	for _, one := range stored.Leases {
		copies.leases[one.ID] = &one
	}
	for _, one := range stored.Cards {
		copies.cards[one.UUID] = &one
	}
	return copies
}

func (copies *storedCopies) touchAll() { copies.allTouched = true }

func (copies *storedCopies) touch(c *card.Card, entries []*live.Entry) {
	copies.touchedCards = append(copies.touchedCards, c)
	copies.touchedEntries = append(copies.touchedEntries, entries...)
}

// before returns the copies as they are now, for putBack.
func (copies *storedCopies) before() storedCopies {
	return storedCopies{
		leases: maps.Clone(copies.leases), cards: maps.Clone(copies.cards), waiters: copies.waiters, jobs: maps.Clone(copies.jobs), published: maps.Clone(copies.published),
		reservations: copies.reservations,
	}
}

// compare returns what differs from the copies, and brings them up to date.
func (copies *storedCopies) compare(r view.Reader) difference {
	var d difference
	s := r.State
	cards, entries := copies.touchedCards, copies.touchedEntries
	if copies.allTouched {
		cards, entries = s.Cards.All, s.Leases.All
		copies.forgetEnded(s, &d)
	}
	for _, e := range entries {
		if e.IsGranted() {
			copies.compareLease(r, e, &d)
		}
	}
	for _, c := range cards {
		if !reflect.DeepEqual(&c.Card, copies.cards[c.UUID]) {
			copies.cards[c.UUID] = new(c.Clone())
			d.PutCard(*copies.cards[c.UUID])
		}
	}
	// A grant takes a waiter away and changes a job, and must be in one write with both.
	if copies.allTouched || len(d.Leases) > 0 {
		copies.compareWaiters(r.Queue.Records(s), &d)
	}
	eachChanged(copies.reservations, s.Reservations.Records(), func(id string, _, after *record.Reservation) { d.PutReservation(id, after) })
	copies.reservations = s.Reservations.Records()
	eachChanged(copies.jobs, r.Book.Records(), func(id string, before, after *job.Job) {
		job.Diff(&d.Changes, before, after)
		if copies.jobs[id] = after; after == nil {
			delete(copies.jobs, id)
		}
	})
	if d.History, s.Out.History = s.Out.History, nil; len(d.History) > 0 {
		d.ForgetBefore = s.Now.Add(-s.Config.Policy.HistoryRetention.Duration)
	}
	copies.allTouched, copies.touchedCards, copies.touchedEntries = false, nil, nil
	return d
}

// compareWaiters builds a new map only when a waiter differs. With a long queue, a map for each write makes the garbage collector delay every caller.
func (copies *storedCopies) compareWaiters(records iter.Seq2[string, *record.Waiter], d *difference) {
	all, unchanged := 0, 0
	for id, one := range records {
		all++
		if copies.waiters[id] == one {
			unchanged++
		}
	}
	if unchanged == all && unchanged == len(copies.waiters) {
		return
	}
	waiters := make(map[string]*record.Waiter, all)
	maps.Insert(waiters, records)
	eachChanged(copies.waiters, waiters, func(id string, _, after *record.Waiter) { d.PutWaiter(id, after) })
	copies.waiters = waiters
}

// eachChanged is for records that are replaced and never changed in place.
func eachChanged[Record any](before, after map[string]*Record, visit func(id string, before, after *Record)) {
	for id, one := range after {
		if before[id] != one {
			visit(id, before[id], one)
		}
	}
	for id, one := range before {
		if after[id] == nil {
			visit(id, one, nil)
		}
	}
}

func (copies *storedCopies) forgetEnded(s *live.State, d *difference) {
	for id := range copies.leases {
		if s.Leases.Find(id) == nil {
			d.PutLease(id, nil)
			d.withdrawn = append(d.withdrawn, id)
			delete(copies.leases, id)
			delete(copies.published, id)
		}
	}
}

func (copies *storedCopies) compareLease(r view.Reader, e *live.Entry, d *difference) {
	if before := copies.leases[e.ID]; !isUntouched(e, before) {
		current := new(e.Record())
		if copies.leases[e.ID] = current; !reflect.DeepEqual(current, before) {
			d.PutLease(e.ID, current)
		}
	}
	stored := copies.leases[e.ID]
	published, isKnown := copies.published[e.ID]
	switch keepsDevices := e.Phase == lease.Active || e.Placing.Size != nil || e.Placing.For == record.ForRestore; {
	case !keepsDevices && (published != nil || !isKnown):
		copies.published[e.ID] = nil
		d.withdrawn = append(d.withdrawn, e.ID)
	case published == stored || e.State() != lease.StateActive || !e.IsReady() || !r.Cards.Surveyed:
	default:
		if published == nil || !reflect.DeepEqual(published.Allocations, stored.Allocations) || published.Attempt != stored.Attempt {
			d.published = append(d.published, r.Of(e))
		}
		copies.published[e.ID] = stored
	}
}

// isUntouched reports whether the lease is bit for bit its copy, as nearly all are at each comparison.
// That is far quicker to tell than equality, and like reflect.DeepEqual it needs no list of the fields.
func isUntouched(e *live.Entry, stored *record.Lease) bool {
	if stored == nil || len(stored.Allocations) != len(e.Allocations) {
		return false
	}
	for i, a := range e.Allocations {
		if bitsOf(&a.Allocation) != bitsOf(&stored.Allocations[i]) {
			return false
		}
	}
	rest := *stored
	rest.Allocations = nil // an entry keeps them apart from its record
	return bitsOf(&e.Lease.Lease) == bitsOf(&rest)
}

func bitsOf[Record any](one *Record) string {
	return unsafe.String((*byte)(unsafe.Pointer(one)), unsafe.Sizeof(*one))
}

// putBack undoes the edits that have been made since those copies were taken, and forgets their callers.
func (l *Ledger) putBack(before storedCopies, editors []Ticket) {
	s := l.state
	for _, e := range s.Leases.All {
		if stored := before.leases[e.ID]; stored != nil {
			e.TakeRecord(*stored)
		} else {
			e.End = record.End{} // it has not been granted, and can only have been called off
		}
		e.Callers = slices.DeleteFunc(e.Callers, func(caller live.Caller) bool { return slices.Contains(editors, caller.Ticket) })
	}
	for _, c := range s.Cards.All {
		if stored := before.cards[c.UUID]; stored != nil {
			c.Card = stored.Clone()
		}
	}
	eachChanged(before.jobs, maps.Clone(l.jobs.Records()), func(id string, stored, _ *job.Job) { l.jobs.PutBack(id, stored) })
	s.Reservations.Replace(before.reservations)
	l.stored = before
	s.Out, l.replies = live.Decisions{}, nil
}
