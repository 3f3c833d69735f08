package queue

import (
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// absencePatience is how long a waiter keeps its place after the daemon's start, until its client has asked again.
const absencePatience = 10 * time.Second

// Records returns the bookings and the places in the queue that must outlive the daemon, by id. A record that has not changed is the same pointer.
func (q *Queue) Records(s *live.State) iter.Seq2[string, *record.Waiter] {
	return func(yield func(string, *record.Waiter) bool) {
		for _, r := range q.requests {
			if r.outlivesDaemon() && !yield(r.ID, r.record(s)) {
				return
			}
		}
	}
}

// outlivesDaemon reports whether the request is stored. A client can only find its place again by its request id.
func (r *Request) outlivesDaemon() bool {
	hasPlace := r.Purpose == record.ForLease && r.Draft.RequestID != "" && r.position > 0
	_, isCalledOff := r.calledOff()
	return !isCalledOff && (hasPlace || r.IsBooked())
}

func (r *Request) record(s *live.State) *record.Waiter {
	if r.stored == nil || !r.stored.Arrived.Equal(r.Arrived) || (r.Kept != nil && !reflect.DeepEqual(r.stored.Kept, r.Kept)) {
		r.stored = &record.Waiter{
			ID: r.ID, Leases: r.LeaseIDs(), Draft: r.Draft, Holder: r.Leases[0].Holder, Arrived: r.Arrived, WaitFor: r.WaitFor, Boot: s.Boot, Kept: r.Kept, ByAdmin: r.ByAdmin,
		}
	}
	return r.stored
}

func (q *Queue) load(s *live.State, stored []record.Waiter) {
	oldestFirst := func(a, b record.Waiter) int { return a.Arrived.Compare(b.Arrived) }
	for i, one := range slices.SortedFunc(slices.Values(stored), oldestFirst) {
		w := NewWaiter(s, record.ForLease, one.Draft, len(one.Leases))
		w.ID, w.Arrived, w.Wait, w.Kept, w.Absent = one.ID, one.Arrived, true, one.Kept, one.Kept == nil
		w.ByAdmin = one.ByAdmin
		r := q.Add(s, w, NewLeases(s, one.Draft, one.Holder, one.Leases...), callers{})
		r.stored, r.WaitFor, r.position, r.phase = &one, one.WaitFor, i+1, queued
		r.clientIsGone = r.Absent && one.Boot != s.Boot
		if one.Kept != nil {
			r.Purpose, r.phase = record.ForBooking, booked
		}
		for _, e := range r.Leases {
			e.Created = one.Arrived
		}
	}
}

// dropAbsent takes the waiters out of the queue whose clients have not come back after a restart.
func (q *Queue) dropAbsent(s *live.State) {
	if q.startedAt.IsZero() {
		q.startedAt = s.Now
	}
	for _, r := range slices.Clone(q.requests) {
		if r.Absent && (r.clientIsGone || s.Now.Sub(q.startedAt) > absencePatience) {
			q.Drop(s, r)
		}
	}
}
