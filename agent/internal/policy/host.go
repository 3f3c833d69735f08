package policy

import (
	"cmp"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/fair"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Host is the host at one moment.
type Host struct {
	Config   *config.Config
	Now      time.Time
	Cards    place.Cards
	Leases   []Lease   // those that have room, oldest first
	Bookings []Booking // those that have no room yet, and the dates of reservations; earliest first
	Spending Spending
	Past     *fair.Past
	Problem  explain.Warning // why there are no cards

	allLeases []Lease // set once keeping has left some out of Leases: their hours are still spent
}

// Lease is what policy needs to know of a lease that has room.
type Lease struct {
	*record.Lease // to be read only
	Amount        Amount
	Granted       bool             // it has been let into its room
	Ending        bool             // it is about to hold no room, and counts against no cap in the long run
	Leaving       bool             // its present room is about to be free
	Kept          []record.Kept    // the other room that is set aside for it
	Busy          bool             // it has a process on a card
	Isolation     record.Isolation // of its allocations
	MayMove       bool             // as far as its own state goes
	Traffic       record.Traffic   // of a service
	Borrowing     bool             // set by MarkBorrowers
}

// Waiter is a request that has no room yet.
type Waiter struct {
	ID          string // of its first lease, or of its task
	Purpose     record.Purpose
	Draft       record.Draft
	Placement   place.Request
	Arrived     time.Time
	Wait        bool // it may join the queue
	DryRun      bool
	Absent      bool                // its client has not come back since the daemon started; it keeps its place, and gets nothing
	Kept        []record.Kept       // the room that is set aside for it, as a booking or as a lease that is given other room
	AdvancedAt  time.Time           // when a lease last ended that was there before it
	ByAdmin     bool                // as a booking, it may have room that preemptible work is in
	Reservation *record.Reservation // whose date it is
	IsForbidden bool                // it waits for a rule to allow it, and not for room
	NextSince   time.Time           // when the last of its owner's earlier requests got room
	Turn        fair.Turn           // in the latest pass

	size       Amount // on an empty host; worked out when it is first needed
	searchedAt time.Time
	isLifted   bool // in this pass
	outdated   bool // it is among those whose reason for waiting is worked out again in this pass
}

// IsBooking reports whether the waiter is for a later time.
func (w *Waiter) IsBooking() bool {
	return w.Purpose == record.ForBooking || w.Purpose == record.ForSeats
}

// IsBooked reports whether the waiter is a booking that has been accepted.
func (w *Waiter) IsBooked() bool { return w.IsBooking() && w.Kept != nil }

// isPromised reports whether the waiter has been promised room before, and so goes before all others.
func (w *Waiter) isPromised() bool { return w.Kept != nil || w.Purpose.ReplacesRoom() }

// endsBy reports whether the waiter's leases will have expired by then.
func (w *Waiter) endsBy(then, now time.Time) bool {
	return w.Draft.TTL != 0 && !cmp.Or(w.Draft.BookedFrom, now).Add(w.Draft.TTL).After(then)
}

// expiry returns when the lease ends by itself, or zero. The time of one that is being made has not begun to run.
func (l *Lease) expiry(now time.Time) time.Time {
	if l.Expires.IsZero() && l.TTL > 0 {
		return cmp.Or(l.BookedFrom, now).Add(l.TTL)
	}
	return l.Expires
}

// KeptRoom returns the room that is set aside for leases that are being given other room.
func (h *Host) KeptRoom() []place.Fence {
	var room []place.Fence
	for i := range h.Leases {
		room = append(room, place.Fences(h.Leases[i].Kept)...)
	}
	return room
}

// Times returns the points in time that the waiter keeps, so that they can follow a jump of the clock.
func (w *Waiter) Times() []*time.Time {
	return []*time.Time{&w.Arrived, &w.AdvancedAt, &w.NextSince, &w.searchedAt}
}
