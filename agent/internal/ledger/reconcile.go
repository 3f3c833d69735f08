package ledger

import (
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/card"
)

// Input is something that the ledger is told.
type Input interface{ apply(*Ledger) }

// cardInput is an input about one card. Every card sends these all the time,
// so reconciling the whole host for each would cost the square of its size.
type cardInput interface{ about() (uuid string) }

// Tick tells the ledger that time has passed.
type Tick struct{}

func (Tick) apply(*Ledger) {}

// TickInterval returns how often the ledger needs a Tick, as things stand.
func (l *Ledger) TickInterval() time.Duration {
	hasWatchedProcess := func(c *card.Card) bool { return len(c.State.Processes) > 0 && c.IsWatched() }
	isPressing := func(r *request) bool { return r.phase != booked || r.IsDue(l.config, l.now.Add(2*time.Second)) }
	if slices.ContainsFunc(l.requests, isPressing) || slices.ContainsFunc(l.entries, (*entry).IsLeaving) || slices.ContainsFunc(l.cards, hasWatchedProcess) {
		return card.FastPollInterval
	}
	return time.Second
}

// Apply takes one input, and returns what the caller must do about it. See Collect.
func (l *Ledger) Apply(now time.Time, input Input) Outcome {
	l.now = now
	l.seq++
	l.out = Outcome{}
	if aboutCard, ok := input.(cardInput); ok {
		c := l.cardFor(aboutCard.about())
		entries := l.entriesOn(c) // before the input, which may take some off the card
		input.apply(l)
		l.reconcileCard(c, entries)
	} else {
		input.apply(l)
		l.reconcile()
	}
	return l.out
}

// reconcile brings the whole host one step nearer to what it should be.
func (l *Ledger) reconcile() {
	l.advance(l.cards, slices.Clone(l.entries))
	l.forgetStoppedProcesses()
	l.advanceJobs()
	l.anyBound = slices.ContainsFunc(l.entries, func(e *entry) bool { return e.IsBound() || e.Holder.Attached || e.Pause.Stage != "" })
	if l.host.Surveyed {
		l.serveQueue()
		l.closeFinishedJobs()
	}
	for _, c := range l.cards {
		l.orderNextStep(c)
	}
	l.allTouched = true
}

// reconcileCard does that for one card and its leases, or for the host if room has changed.
func (l *Ledger) reconcileCard(c *card.Card, entries []*entry) {
	cards := []*card.Card{c}
	l.advance(cards, entries)
	if l.roomChanged && l.host.Surveyed {
		l.reconcile()
		return
	}
	l.orderNextStep(c)
	l.touchedCards = append(l.touchedCards, c)
	l.touchedEntries = append(l.touchedEntries, entries...)
}

// advance moves those cards and leases on, and grants the requests among them that are ready.
func (l *Ledger) advance(cards []*card.Card, entries []*entry) {
	for _, c := range cards {
		c.CheckForHang(l.now, l.reset != nil, l.resetEndedAt)
		c.Recover(l.now)
		l.reviewBursts(c)
		l.takeNews(c)
	}
	for _, e := range entries {
		if e.IsGranted() {
			l.advanceLease(e)
		}
	}
	var previous *request // the leases of one request stand side by side
	for _, e := range entries {
		if r := e.request; r != nil && r != previous && r.phase == placed {
			l.grantIfReady(r)
			previous = r
		}
	}
}

func (l *Ledger) orderNextStep(c *card.Card) {
	l.reviewBursts(c)
	if next := c.NextOrder(l.moment(), l.anyBound); next != nil {
		l.out.Orders = append(l.out.Orders, CardOrder{Card: c.UUID, Order: next})
	}
	l.takeNews(c)
}
