package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Verdict is what is to be done about a waiter.
type Verdict struct {
	Kind    VerdictKind
	Plan    place.Plan     // for Fits and Preempt
	Refusal *refusal.Error // for Forbidden
	MayPass bool           // for Forbidden: the rule could allow the request later
}

// VerdictKind is the type of a Verdict.
type VerdictKind int

// The kinds of verdict.
const (
	Fits      VerdictKind = iota + 1 // the plan gives it room
	Preempt                          // the plan ends leases; after that, decide again
	Promised                         // room that is being freed is set aside for it
	Forbidden                        // a cap or another team's guarantee is in the way
	NoRoom                           // Explain says why
)

// finding is what a search has found for requests of one shape.
type finding struct {
	asked Amount
	full  bool // the cards have no room; otherwise it was a rule that stopped the request

	explanation  *Explanation
	reserveTried bool
}

// Decide works out what is to be done about a waiter. With mayAwait, it may be promised room that is being freed.
func (p *Pass) Decide(w *Waiter, mayAwait bool) Verdict {
	w.searchedAt = p.host.Now
	w.outdated = false
	key := p.shapeOf(w)
	if known := p.findings[key]; known != nil {
		if verdict, forbidden := p.checkRules(w, known.asked); forbidden {
			return verdict
		}
		if known.full {
			return Verdict{Kind: NoRoom}
		}
	}

	plan := p.respecting(p.host.Cards, w).Place(w.Placement)
	asked := amountOf(plan)
	if plan == nil {
		asked = p.sizeOf(w)
	}
	if verdict, forbidden := p.checkRules(w, asked); forbidden {
		p.findings[key] = &finding{asked: asked}
		return verdict
	}
	// A lease that is ending counts against its owner's caps until it is gone.
	waitsForOwnLease := plan != nil && p.withEnding.checkCaps(&p.host.Config.Policy, &w.Draft, asked) != nil
	if waitsForOwnLease {
		plan = nil
	}
	if mayAwait {
		if verdict, decided := p.decideOnLaterRoom(w, plan, asked); decided {
			return verdict
		}
	}
	if plan != nil {
		return Verdict{Kind: Fits, Plan: plan}
	}
	// Do not share a result that depends on the caller.
	if mayAwait && !waitsForOwnLease {
		p.findings[key] = &finding{asked: asked, full: true}
	}
	return Verdict{Kind: NoRoom}
}

func (p *Pass) checkRules(w *Waiter, asked Amount) (verdict Verdict, forbidden bool) {
	rules := &p.host.Config.Policy
	if refused := p.live.checkCaps(rules, &w.Draft, asked); refused != nil {
		fitsCapAlone := tally{}.checkCaps(rules, &w.Draft, asked) == nil
		return Verdict{Kind: Forbidden, Refusal: refused, MayPass: fitsCapAlone}, true
	}
	if refused := p.budget.check(&w.Draft, asked); refused != nil {
		return Verdict{Kind: Forbidden, Refusal: refused, MayPass: true}, true
	}
	return Verdict{}, false
}

// decideOnLaterRoom considers the room that ending leases will free, and then the room that preemption would.
// The plan for the cards as they are now may be nil.
func (p *Pass) decideOnLaterRoom(w *Waiter, now place.Plan, asked Amount) (verdict Verdict, decided bool) {
	if p.anyEnding {
		cards := p.respecting(p.afterEnding, w)
		later := cards.Place(w.Placement)
		switch {
		case later == nil:
		case w.DryRun && now == nil:
			return Verdict{Kind: Fits, Plan: later}, true
		case !w.DryRun && (now == nil || givesBetterIsolation(later, now)):
			p.reserve(cards.Reserve(later, nil), nil)
			p.promised[w] = asked
			return Verdict{Kind: Promised}, true
		}
	}
	if now == nil && w.entitled && !w.DryRun {
		if ends := p.planPreemption(w); ends != nil {
			return Verdict{Kind: Preempt, Plan: ends}, true
		}
	}
	return Verdict{}, false
}

func givesBetterIsolation(a, b place.Plan) bool {
	return place.IsPreferred(a.Admits()[0].Allocation.Isolation, b.Admits()[0].Allocation.Isolation)
}

// Explanation is why a waiter has no room.
type Explanation struct {
	Refusal   *refusal.Error
	Retriable bool // only steps that have failed are in its way
}

// Explain follows a verdict of NoRoom.
func (p *Pass) Explain(w *Waiter) Explanation {
	known := p.findings[p.shapeOf(w)]
	if known != nil && known.explanation != nil {
		return *known.explanation
	}
	if len(p.host.Cards) == 0 {
		return Explanation{Refusal: explain.NoCards(p.host.Problem)}
	}
	refused := explain.NoPlace(p.respecting(p.host.Cards, w), w.Placement)
	result := Explanation{Refusal: refused}
	result.Retriable = !w.DryRun && refused.Reason != refusal.ResetRequired && p.isBlockedByFailures(w)
	if known != nil && known.full {
		known.explanation = &result
	}
	return result
}

// WithWaysOut adds to a refusal for lack of room what the caller could do instead. A waiter is not told, which spares the search.
func (p *Pass) WithWaysOut(w *Waiter, refused *refusal.Error) *refusal.Error {
	if refused.Reason != refusal.NoRoom {
		return refused
	}
	lines := []string{refused.Message}
	if fits := explain.WhatFits(p.respecting(p.host.Cards, w), w.Placement); len(fits) > 0 {
		lines = append(lines, "fits now: "+explain.List(fits))
	}
	if next := p.nextToExpire(w); next != nil {
		lines = append(lines, fmt.Sprintf("the next lease ends in %s (%s, %s)",
			share.FormatDuration(next.Expires.Sub(p.host.Now)), next.Owner.Name, next.Spec.Share.Describe()))
	}
	return refusal.New(refusal.NoRoom, "%s; add --wait to queue", strings.Join(lines, "\n"))
}

// nextToExpire returns the lease that expires first on the cards that the waiter allows, or nil.
func (p *Pass) nextToExpire(w *Waiter) *Lease {
	allowed := slices.DeleteFunc(slices.Clone(p.host.Cards), func(c *place.Card) bool { return !w.Placement.Selects(c.Card) })
	expiring := p.leasesOn(allowed, func(lease *Lease) bool { return lease.Granted && !lease.Expires.IsZero() })
	var next *Lease
	for i := range p.host.Leases {
		lease := &p.host.Leases[i]
		if (next == nil || lease.Expires.Before(next.Expires)) && slices.Contains(expiring, lease) {
			next = lease
		}
	}
	return next
}

// failedCards returns the cards whose failures count against the waiter.
func (p *Pass) failedCards(w *Waiter) place.Cards {
	var failed place.Cards
	for _, c := range p.host.Cards {
		if w.Placement.Selects(c.Card) && c.HasFailed(w.Placement) {
			failed = append(failed, c)
		}
	}
	return failed
}

// isBlockedByFailures reports whether the waiter might have room if the cards that have failed it tried again.
func (p *Pass) isBlockedByFailures(w *Waiter) bool {
	failed := p.failedCards(w)
	if len(failed) == 0 {
		return false
	}
	anew := w.Placement
	anew.FailuresSince = place.NoFailures
	return slices.ContainsFunc(failed, (*place.Card).HidesProfiles) || p.respecting(p.host.Cards, w).Fit(anew)
}

// OnlyFailedCardsFit reports whether waiting cannot help the waiter any more.
func (p *Pass) OnlyFailedCardsFit(w *Waiter) bool {
	elsewhere := w.Placement
	for _, c := range p.failedCards(w) {
		elsewhere.Avoid = append(elsewhere.Avoid, c.UUID)
	}
	return !p.host.Cards.AtBest().Fit(elsewhere)
}

// CardToProbe returns a card on which MIG should be turned on to learn whether the waiter fits, or nil.
func (p *Pass) CardToProbe(w *Waiter) *place.Card {
	if w.DryRun || !slices.Contains(w.Placement.Isolations(), record.MIG) || !slices.ContainsFunc(p.host.Cards, (*place.Card).HidesProfiles) {
		return nil
	}
	for _, c := range p.respecting(p.host.Cards, w) {
		if c.CanRevealProfiles(w.Placement) {
			return c
		}
	}
	return nil
}
