package record

import "time"

// Event is something that happened, and that people may want to know. Some kinds are stored, as the history.
type Event struct {
	Time    time.Time     `json:"time"`
	Kind    EventKind     `json:"kind"`
	Lease   string        `json:"lease,omitempty"`
	Owner   User          `json:"owner,omitzero"`
	Message string        `json:"message"`
	Reason  string        `json:"reason,omitempty"` // of a refusal or an end
	Held    *Holding      `json:"held,omitempty"`   // at a lease's end, and for the use of a card without one
	Count   int           `json:"count,omitempty"`  // how many equal events an entry of the history stands for; 0 means 1
	Waited  time.Duration `json:"-"`                // only at a grant
}

// EventKind is the one word for what happened. These words are part of the API.
type EventKind string

// Events in the life of a lease.
const (
	EventQueued      EventKind = "queued"
	EventGranted     EventKind = "granted"
	EventRefused     EventKind = "refused"
	EventRenewed     EventKind = "renewed"
	EventBorrowing   EventKind = "borrowing"
	EventExpiring    EventKind = "expiring"
	EventIdleWarning EventKind = "idle_warning"
	EventRestoring   EventKind = "restoring"
	EventRestored    EventKind = "restored"
	EventEnding      EventKind = "ending"
	EventStopping    EventKind = "stopping"
	EventEnded       EventKind = "ended"
)

// Events about a process that has no lease.
const (
	EventIntruder        EventKind = "intruder"
	EventUnleasedWarning EventKind = "unleased_warning"
	EventUnleasedUsage   EventKind = "unleased_usage"
)

// Events in which a process is stopped.
const (
	EventOverLimit EventKind = "over_limit"
	EventTrespass  EventKind = "trespass"
	EventUnleased  EventKind = "unleased"
)

// Events of a card.
const (
	EventXid         EventKind = "xid"
	EventUnhealthy   EventKind = "unhealthy"
	EventHealthy     EventKind = "healthy"
	EventCardTrouble EventKind = "card_trouble"
	EventMPSFailed   EventKind = "mps_failed"
	EventMPSRestored EventKind = "mps_restored"
	EventDrained     EventKind = "drained"
	EventResumed     EventKind = "resumed"
	EventReset       EventKind = "reset"
)

// Events of the host.
const (
	EventConfigLoaded  EventKind = "config_loaded"
	EventConfigRefused EventKind = "config_refused"
	EventDriver        EventKind = "driver"
	EventDriverInstall EventKind = "driver_install"
	EventStateRepaired EventKind = "state_repaired"
	EventClockJump     EventKind = "clock_jump"
)

// IsHistory reports whether events of this kind are stored.
func (k EventKind) IsHistory() bool {
	switch k {
	case EventGranted, EventRefused, EventRenewed, EventExpiring, EventIdleWarning, EventStopping, EventEnded,
		EventIntruder, EventUnleasedWarning, EventUnleasedUsage, EventStateRepaired,
		EventOverLimit, EventTrespass, EventUnleased,
		EventDrained, EventResumed, EventDriverInstall, EventConfigLoaded:
		return true
	default:
		return false
	}
}

// Holding is what a lease held, and since when.
type Holding struct {
	Team   string      `json:"team,omitempty"`
	Name   string      `json:"name,omitempty"`
	From   time.Time   `json:"from"`
	Shares []HeldShare `json:"shares"`
	Advice string      `json:"advice,omitempty"`
}

// HeldShare is one share of a Holding.
type HeldShare struct {
	Model    string  `json:"model"`
	Fraction float64 `json:"fraction"` // of a physical card
	Part     float64 `json:"part"`     // of the device, which is what has a price
}
