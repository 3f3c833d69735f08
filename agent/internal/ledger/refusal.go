package ledger

import "fmt"

// Reason is the machine-readable cause of a refusal. These words are part of the API.
type Reason string

// The reasons.
const (
	ReasonInvalid          Reason = "INVALID_REQUEST"
	ReasonNoRoom           Reason = "NO_ROOM"
	ReasonCardInUse        Reason = "CARD_IN_USE"
	ReasonNotReady         Reason = "DRIVER_INSTALLING"
	ReasonCannotInstall    Reason = "CANNOT_INSTALL"
	ReasonNeverFits        Reason = "NEVER_FITS"
	ReasonNoGPU            Reason = "NO_GPU"
	ReasonResetRequired    Reason = "RESET_REQUIRED"
	ReasonTTLTooLong       Reason = "TTL_TOO_LONG"
	ReasonNoMemoryFigure   Reason = "NO_MEMORY_FIGURE"
	ReasonFractionTooLarge Reason = "FRACTION_TOO_LARGE"
	ReasonClassForbids     Reason = "CLASS_FORBIDS"
	ReasonCapReached       Reason = "CAP_REACHED"
	ReasonTooMany          Reason = "TOO_MANY_REQUESTS"
	ReasonTooSlow          Reason = "TOO_SLOW"
	ReasonNotAllowed       Reason = "NOT_ALLOWED"
	ReasonNotOwner         Reason = "NOT_OWNER"
	ReasonNotFound         Reason = "NOT_FOUND"
	ReasonEnded            Reason = "LEASE_ENDED"
	ReasonHardware         Reason = "HARDWARE_ERROR"
	ReasonStorage          Reason = "STORAGE_ERROR"
)

// Refusal says what happened and what to do next.
type Refusal struct {
	Reason  Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

func refuse(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// NotFound is the answer to a call about a lease that is not known.
func NotFound(id string) *Refusal {
	return refuse(ReasonNotFound, "there is no lease %q; `fracgpuctl leases` lists them", id)
}

// StorageRefusal is the answer to a call whose result cannot be stored.
func StorageRefusal(err error) *Refusal {
	return refuse(ReasonStorage, "fracgpud cannot write its state (%v); free some space on its disk and try again", err)
}

// Ticket stands for one caller that waits for an answer.
type Ticket uint64

// Reply answers a ticket with leases or a refusal.
type Reply struct {
	Ticket  Ticket
	Leases  []LeaseView
	Refusal *Refusal
}

func (l *Ledger) reply(ticket Ticket, leases ...LeaseView) {
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ticket, Leases: leases})
}

func (l *Ledger) deny(ticket Ticket, refusal *Refusal) {
	l.out.Replies = append(l.out.Replies, Reply{Ticket: ticket, Refusal: refusal})
}
