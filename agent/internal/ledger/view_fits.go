package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

// StatusFor describes the host, with what each card would grant to a request of the caller's that has no options.
func (l *Ledger) StatusFor(caller policy.Caller) HostView {
	view := l.Status()
	draft, refused := l.draft(policy.Request{Caller: caller, Spec: record.Spec{Share: share.Share{Cards: 1}, Isolation: record.Any, Count: 1}})
	if l.diskErr != nil {
		refused = refusal.CannotStore(l.diskErr)
	}
	p := l.lastPass.Continued(l.snapshot())
	for i := range view.Cards {
		c := &view.Cards[i]
		switch {
		case c.UUID == "":
			c.FitsNote = "nothing: it has no driver"
		case refused != nil:
			c.FitsNote = "nothing for you: " + refused.FirstLine()
		default:
			draft.Spec.GPU = c.UUID
			w := l.newWaiter(draft, 1)
			w.Placement.FailuresSince = place.NoFailures // a new request has the card try again
			c.Fits = p.WhatFits(&w)
			if len(c.Fits) == 0 {
				c.FitsNote = p.WhyNothingFits(&w, c.UUID)
			}
		}
	}
	return view
}

// Hints says what in a request may not mean what the caller thinks. The share is as it was typed.
// The card is the UUID of the one that was granted, or "" if none has been yet.
func (l *Ledger) Hints(typed string, spec record.Spec, granted string) []string {
	var hints []string
	cards := l.snapshotCards()
	for name := range strings.SplitSeq(spec.GPU, ",") {
		name = strings.TrimSpace(name)
		if name != "" && !slices.ContainsFunc(cards, func(c *place.Card) bool { return c.Is(name) }) {
			hints = append(hints, fmt.Sprintf("--gpu names %q, which is no card of this host", name))
		}
	}
	for _, c := range cards {
		if c.UUID != granted && (granted != "" || !(place.Request{Spec: spec}).Selects(c.Card)) {
			continue
		}
		if hint := explain.SizeHint(typed, c, spec); hint != "" {
			return append(hints, hint)
		}
	}
	return hints
}
