package ledger

import (
	"slices"
	"time"
)

// A request goes through the cards in rounds. In one round each card may fail it once at each step.
// When only failures stand in its way, it pauses, and begins a new round. The pause is four times as long each time.
const (
	firstRoundPause = 200 * time.Millisecond
	quickRetries    = 2 // for every request: one second in all
	queuedRetries   = 7 // for one that waits: about ten minutes
)

// rounds is how far a request has come in that.
type rounds struct {
	retries    int
	nextAt     time.Time // zero while no round is planned
	placements int       // in this round
}

// beginRoundIfDue lets the cards that have failed the request try again.
func (l *Ledger) beginRoundIfDue(r *request) {
	if r.rounds.nextAt.IsZero() || l.now.Before(r.rounds.nextAt) {
		return
	}
	r.rounds = rounds{retries: r.rounds.retries + 1}
	r.since = l.seq
}

// planRound is for a request that only failures stand in the way of. It reports whether the request has a round left.
func (l *Ledger) planRound(r *request) bool {
	limit := quickRetries
	if r.Wait {
		limit = queuedRetries
	}
	if r.rounds.retries >= limit {
		return false
	}
	if r.rounds.nextAt.IsZero() {
		r.rounds.nextAt = l.now.Add(min(firstRoundPause<<(2*r.rounds.retries), longestRetry))
	}
	return true
}

// failuresOn lists what has failed on the card, also long ago.
func (c *card) failuresOn() []trouble {
	var all []trouble
	for _, t := range c.failures {
		all = append(all, t)
	}
	for _, in := range c.Instances {
		if in.stuck.seq != 0 {
			all = append(all, in.stuck)
		}
	}
	return all
}

// failedCards returns the cards that have failed the request in this round.
func (l *Ledger) failedCards(w want) []*card {
	return slices.DeleteFunc(slices.Clone(l.cards), func(c *card) bool {
		return !w.selects(c) || !slices.ContainsFunc(c.failuresOn(), func(t trouble) bool { return t.stops(w) })
	})
}

// blockedByFailures reports whether a new round could serve the request.
func (l *Ledger) blockedByFailures(r *request) bool {
	w := r.want()
	if w.since > l.troubledAt {
		return false
	}
	failed := l.failedCards(w)
	w.since = l.seq + 1
	return len(failed) > 0 && (slices.ContainsFunc(failed, (*card).hidesProfiles) || l.rooms(everyLease).hold(w, len(r.leases)))
}

// onlyFailedCardsFit reports whether waiting cannot help the request any more.
func (l *Ledger) onlyFailedCardsFit(r *request) bool {
	w := r.want()
	w.avoid = l.failedCards(w)
	return !l.idealRooms().hold(w, len(r.leases))
}

// placedTooOften bounds a round in which cards lose the request without a failed step, as one does that keeps dropping out.
func (l *Ledger) placedTooOften(r *request) bool {
	return r.rounds.placements > 8+4*len(l.cards)
}
