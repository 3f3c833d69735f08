package policy

import (
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/place"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// Verdict is what is to be done about a waiter.
type Verdict struct {
	Kind    VerdictKind
	Plan    place.Plan     // for Fits and Preempt
	Moves   []Move         // for MakeRoom
	Refusal *refusal.Error // for Forbidden
	MayPass bool           // for Forbidden: the rule could allow the request later

	// For Fits: the terms on which the waiter gets room that others will need.
	Yields time.Time
	LetIn  record.LetIn
	Seat   record.Seat
}

// VerdictKind is the type of a Verdict.
type VerdictKind int

// The kinds of verdict.
const (
	Fits      VerdictKind = iota + 1 // the plan gives it room
	Preempt                          // the plan ends leases; after that, decide again
	MakeRoom                         // other leases are to move; after that, decide again
	Promised                         // room that is being freed is set aside for it
	Forbidden                        // a cap or another team's guarantee is in the way
	NoRoom                           // Explain says why
	Held                             // it would fit, and the room is kept until its client is back
)

// finding is what a search has found for requests of one shape.
type finding struct {
	asked Amount
	full  bool // the cards have no room; otherwise it was a rule that stopped the request

	explanation *Explanation
	fenceTried  bool
}

// Decide works out what is to be done about a waiter. With mayAwait, it may be promised room that is being freed.
func (p *Pass) Decide(w *Waiter, mayAwait bool) Verdict {
	w.searchedAt = p.host.Now
	w.outdated = false
	switch {
	case w.Purpose.ReplacesRoom():
		return p.decideOnOtherRoom(w)
	case w.Kept != nil:
		return p.decideOnDueBooking(w)
	case w.Purpose == record.ForLease && w.Draft.Terms.Adopts:
		return p.decideOnAdoption(w)
	}
	if verdict, isSeated := p.decideOnSeat(w, mayAwait); isSeated {
		return verdict
	}
	verdict := p.decideOnCommonRoom(w, mayAwait)
	if verdict.Kind == Forbidden && verdict.MayPass && mayAwait {
		if other, decided := p.decideOnServices(w); decided {
			return other
		}
	}
	if verdict.Kind == Forbidden && !verdict.MayPass {
		verdict.MayPass = p.mayBeSeatedLater(w)
	}
	return verdict
}

func (p *Pass) decideOnCommonRoom(w *Waiter, mayAwait bool) Verdict {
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
	if w.Absent && plan != nil {
		p.hold(w, p.respecting(p.host.Cards, w), plan)
		p.promised[w] = asked
		return Verdict{Kind: Held}
	}
	if mayAwait {
		if verdict, decided := p.decideOnLaterRoom(w, plan, asked); decided {
			return verdict
		}
	}
	if plan != nil {
		return p.fits(w, p.host.Cards, plan)
	}
	// Do not share a result that depends on the caller.
	if mayAwait && !waitsForOwnLease && !w.Absent {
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
	if refused := p.checkCapsAhead(w, asked); refused != nil {
		return Verdict{Kind: Forbidden, Refusal: refused, MayPass: true}, true
	}
	// A booking that seeks other room was within the budget when it was promised.
	if refused := p.host.CheckBudgets(&w.Draft); refused != nil && !w.IsBooked() {
		return Verdict{Kind: Forbidden, Refusal: refused, MayPass: true}, true
	}
	if refused := p.division.check(&w.Draft, asked); refused != nil {
		if len(p.host.Cards) > 0 && p.host.newDivision().check(&w.Draft, asked) != nil {
			never := refusal.New(refusal.NeverFits, "even on an empty host, %s", strings.TrimSuffix(refused.Message, ", or add --wait to queue"))
			return Verdict{Kind: Forbidden, Refusal: never}, true
		}
		return Verdict{Kind: Forbidden, Refusal: refused, MayPass: true}, true
	}
	return Verdict{}, false
}

// allows reports whether the waiter may have that amount now. The same size is more of a smaller card.
func (p *Pass) allows(w *Waiter, asked Amount) bool {
	_, forbidden := p.checkRules(w, asked)
	return !forbidden && p.withEnding.checkCaps(&p.host.Config.Policy, &w.Draft, asked) == nil
}

// decideOnLaterRoom considers the room that ending leases will free, and then the room that idle services, moves or preemption would.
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
			p.hold(w, cards, later)
			p.promised[w] = asked
			return Verdict{Kind: Promised}, true
		}
	}
	if now == nil {
		if verdict, decided := p.decideOnServices(w); decided {
			return verdict, true
		}
	}
	if now == nil && !w.Absent && p.host.Config.Policy.MakeRoom {
		switch moves, plan := p.PlanMoves(w); {
		case moves != nil && w.DryRun:
			return Verdict{Kind: Fits, Plan: plan}, true
		case moves != nil:
			return Verdict{Kind: MakeRoom, Moves: moves}, true
		}
	}
	if now == nil && p.isEntitled(w) && !w.DryRun && !w.Absent {
		if ends := p.planPreemption(w); ends != nil {
			return Verdict{Kind: Preempt, Plan: ends}, true
		}
	}
	return Verdict{}, false
}

func givesBetterIsolation(a, b place.Plan) bool {
	return place.IsPreferred(a.Admits()[0].Allocation.Isolation, b.Admits()[0].Allocation.Isolation)
}
