package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/share"
)

// queuePassInterval bounds how long a waiter takes to notice room that came from outside the ledger, such as a stranger's exit.
const queuePassInterval = time.Second

// serveQueue gives each request that has no place its turn.
func (l *Ledger) serveQueue() {
	urgent := slices.ContainsFunc(l.requests, func(r *request) bool { return !r.queued && !r.placed() })
	if !urgent && !l.changed && l.now.Sub(l.queuePassAt) < queuePassInterval {
		return
	}
	l.markBorrowers()
	l.changed, l.queuePassAt, l.reservations = false, l.now, nil
	clear(l.awaited)
	waiting := slices.DeleteFunc(slices.Clone(l.requests), (*request).placed)
	for _, r := range waiting {
		r.served = false
	}
	p := &pass{promised: map[*request]amount{}}
	for len(waiting) > 0 {
		// Room that is taken changes whose turn it is, so the rest are put in order again.
		p.restart(l)
		if !slices.ContainsFunc(l.inTurn(waiting, p), func(r *request) bool { return l.serve(r, p) }) {
			return
		}
		waiting = slices.DeleteFunc(waiting, func(r *request) bool { return r.served })
	}
}

// inTurn puts guarantees first; then those who have waited long, so that nobody starves; then whoever holds least.
// Equals stay in the order of their arrival.
func (l *Ledger) inTurn(waiting []*request, p *pass) []*request {
	byTurn := map[float64][]*request{}
	for _, r := range waiting {
		turn := p.live.parties[partyOf(r.leases[0])].gpus
		if r.entitled = l.entitled(r, turn); r.entitled {
			turn = -2
		} else if l.now.Sub(r.arrived) >= l.config.Policy.SeniorAfter.Duration {
			turn = -1
		} else if !r.Wait {
			turn = math.Inf(1) // it takes what the queue leaves
		}
		byTurn[turn] = append(byTurn[turn], r)
	}
	ordered := make([]*request, 0, len(waiting))
	for _, turn := range slices.Sorted(maps.Keys(byTurn)) {
		ordered = append(ordered, byTurn[turn]...)
	}
	return ordered
}

// serve finds room for a request, lets it wait, or refuses it. It reports whether the request took room.
func (l *Ledger) serve(r *request, p *pass) bool {
	r.served = true
	l.beginRoundIfDue(r)
	if l.placedTooOften(r) {
		l.turnDown(r, refuse(ReasonHardware, "cannot lease %s: the cards keep dropping out before it is ready; see `fracgpuctl doctor`", r.Spec.Share.Describe()))
		return false
	}
	l.asking = r.leases[0]
	defer func() { l.asking = nil }()

	shape := l.shapeOf(r, p)
	found := p.prospects[shape]
	if found == nil || (!found.full && l.checkPolicy(r, found.asked, p) == nil) {
		if found = l.seekRoom(r, p); found == nil {
			return !r.DryRun
		} else if !found.personal {
			p.prospects[shape] = found
		}
	}
	refusal := l.checkPolicy(r, found.asked, p)
	if refusal != nil {
		l.queueOrRefuse(r, p, found.asked, refusal)
		return false
	}
	// One who will wait behind an equal loses nothing by the cards' regular looks.
	if found.refusal == nil || !r.Wait {
		if l.learnProfiles(r) || (!r.queued && l.lookAgain(r)) {
			return false
		}
	}
	if found.refusal == nil {
		found.refusal = l.explain(r)
		found.retriable = !r.DryRun && found.refusal.Reason != ReasonResetRequired && l.blockedByFailures(r)
	}
	if found.retriable {
		hasRound := l.planRound(r)
		if hasRound && !r.queued && r.rounds.retries < quickRetries {
			r.waiting = "trying again after a card has failed"
			return false
		}
		if !hasRound && r.Wait && l.onlyFailedCardsFit(r) {
			l.turnDown(r, refuse(found.refusal.Reason, "gave up after %d attempts: %s", r.rounds.retries+1, found.refusal.Message))
			return false
		}
	}
	if !r.Wait || r.DryRun {
		l.turnDown(r, l.withWaysOut(r, found.refusal))
	} else if l.queueOrRefuse(r, p, found.asked, found.refusal) && !p.headHeld && !found.holdTried {
		p.headHeld, found.holdTried = l.holdRoomFor(r), true
	}
	return false
}

func (l *Ledger) checkPolicy(r *request, asked amount, p *pass) *Refusal {
	return cmp.Or(l.checkCaps(r, asked, p.live), p.budget.check(r.leases[0], asked))
}

// seekRoom gives the request room that is free or being freed, or answers its dry run, and then returns nil.
func (l *Ledger) seekRoom(r *request, p *pass) *prospect {
	rooms := l.rooms(everyLease)
	grants := rooms.placeAll(r.want(), len(r.leases))
	found := &prospect{asked: amountOf(grants)}
	if grants == nil {
		found.asked = l.sizeOf(r)
	}
	if l.checkPolicy(r, found.asked, p) != nil {
		return found
	}
	if grants != nil && l.checkCaps(r, found.asked, p.withEnding) != nil {
		grants, found.personal = nil, true // its own lease is still ending
	}
	if l.outOfPatience(r) {
		found.personal = true
	} else if l.awaitRoom(r, &grants) {
		p.promised[r] = found.asked
		return nil
	}
	switch {
	case grants == nil:
		found.full = true
		return found
	case r.DryRun:
		l.answerDryRun(r, grants)
	default:
		rooms.commit()
		for i, le := range r.leases {
			l.attach(le, grants[i])
		}
		r.queued = false
		r.rounds.placements++
		l.markBorrowers()
	}
	return nil
}

// queueOrRefuse reports whether the request waits, as it does when it may and the obstacle can pass.
func (l *Ledger) queueOrRefuse(r *request, p *pass, asked amount, refusal *Refusal) bool {
	passing := refusal.Reason == ReasonNoRoom || refusal.Reason == ReasonCardInUse || refusal.Reason == ReasonNotReady ||
		(refusal.Reason == ReasonCapReached && l.checkCaps(r, asked, tally{}) == nil) ||
		(r.queued && refusal.Reason == ReasonHardware)
	why, _, _ := strings.Cut(refusal.Message, "\n")
	switch {
	case !r.Wait || r.DryRun || !passing:
		l.turnDown(r, refusal)
		return false
	case r.WaitFor > 0 && l.now.Sub(r.arrived) >= r.WaitFor:
		l.turnDown(r, refuse(ReasonNoRoom, "gave up after waiting %s: %s", share.FormatDuration(r.WaitFor), why))
		return false
	}
	p.position++
	if r.position == 0 {
		l.notify("queued", r.leases[0], fmt.Sprintf("number %d in the queue: %s", p.position, why))
	}
	r.queued, r.position, r.waiting = true, p.position, why
	return true
}
