package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
)

// Event is something that the ledger is told.
type Event interface{ apply(*Ledger) }

// cardNews is an event about one card. Every card sends these all the time, so settling
// the whole host for each would cost the square of its size.
type cardNews interface{ about() (uuid string) }

func (e Found) about() string   { return e.Card.UUID }
func (e Result) about() string  { return e.Card }
func (e Sampled) about() string { return e.Card }

// Tick tells the ledger that time has passed.
type Tick struct{}

func (Tick) apply(*Ledger) {}

// TickInterval returns how often the ledger needs a Tick, as things stand.
func (l *Ledger) TickInterval() time.Duration {
	if l.lively {
		return closeLookInterval
	}
	return time.Second
}

// Apply takes one event.
func (l *Ledger) Apply(now time.Time, event Event) Outcome {
	l.now, l.out = now, Outcome{}
	l.seq++
	news, local := event.(cardNews)
	if !local {
		event.apply(l)
		l.review(l.cards, slices.Clone(l.leases))
		l.settleHost()
		return l.out
	}
	cards := []*card{l.cardFor(news.about())}
	leases := leasesOn(cards) // before the event, which may take some off the card
	event.apply(l)
	if l.review(cards, leases); l.changed && l.host.Surveyed {
		l.review(l.cards, slices.Clone(l.leases))
		l.settleHost()
	} else {
		l.tend(cards[0])
		l.collectChanges(cards, leases)
	}
	return l.out
}

// settleHost serves the queue, and orders each card's next step.
func (l *Ledger) settleHost() {
	maps.DeleteFunc(l.dying, func(_ proc.ID, killAt time.Time) bool { return l.now.Sub(killAt) > time.Minute })
	l.anyBound = slices.ContainsFunc(l.leases, (*lease).bound)
	if l.host.Surveyed {
		l.serveQueue()
	}
	for _, c := range l.cards {
		l.tend(c)
	}
	l.collectChanges(l.cards, l.leases)
	l.lively = len(l.requests) > 0 || slices.ContainsFunc(l.leases, (*lease).ending) ||
		slices.ContainsFunc(l.cards, func(c *card) bool { return l.watches(c) && len(c.state.Processes) > 0 })
}

// review moves those cards and leases on, and grants the requests among them that are ready.
func (l *Ledger) review(cards []*card, leases []*lease) {
	for _, c := range cards {
		l.watchForHang(c)
		l.recover(c)
	}
	for _, le := range leases {
		l.advance(le)
	}
	var previous *request // replicas stand side by side
	for _, le := range leases {
		if r := le.request; r != nil && r != previous && r.placed() {
			l.complete(r)
			previous = r
		}
	}
}
