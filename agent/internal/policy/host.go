package policy

import (
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Host is the host at one moment.
type Host struct {
	Config  *config.Config
	Now     time.Time
	Cards   place.Cards
	Leases  []Lease         // those that have room, oldest first
	Problem explain.Warning // why there are no cards
}

// Lease is what policy needs to know of a lease that has room.
type Lease struct {
	*record.Lease // to be read only
	Amount        Amount
	Granted       bool // its devices are not still being made
	Ending        bool
	Busy          bool // it has a process on a card
	Borrowing     bool // set by MarkBorrowers
}

// Waiter is a request that has no room yet.
type Waiter struct {
	Draft     record.Lease
	Placement place.Request
	Arrived   time.Time
	Wait      bool // it may join the queue
	DryRun    bool

	size       Amount // on an empty host; worked out when it is first needed
	entitled   bool   // it lies within its team's guarantee
	searchedAt time.Time
	outdated   bool // it is among those whose reason for waiting is worked out again in this pass
}
