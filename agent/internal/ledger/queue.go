package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/mig/placement"
	"github.com/fracgpu/fracgpu/internal/share"
)

// queuePassInterval bounds how long a waiter takes to notice room that came from outside the ledger, such as a stranger's exit.
const queuePassInterval = time.Second

// serveQueue gives each request that has no place its turn.
func (l *Ledger) serveQueue() {
	waiting := slices.DeleteFunc(slices.Clone(l.requests), (*request).placed)
	urgent := slices.ContainsFunc(waiting, func(r *request) bool { return !r.queued })
	if !urgent && !l.changed && l.now.Sub(l.queuePassAt) < queuePassInterval {
		return
	}
	l.markBorrowers()
	l.changed, l.queuePassAt, l.reservations = false, l.now, nil
	p := &pass{hopeless: map[hopelessKey]string{}}
	for len(waiting) > 0 {
		// A grant changes whose turn it is, so the rest are put in order again.
		l.sortByTurn(waiting)
		served := slices.IndexFunc(waiting, func(r *request) bool { return l.admit(r, p) })
		if served < 0 {
			return
		}
		waiting = waiting[served+1:]
	}
}

// pass is what one walk through the queue has found so far.
type pass struct {
	position int
	headHeld bool // the first waiter has room set aside
	hopeless map[hopelessKey]string
}

// hopelessKey is what makes two waiters alike, so that the second need not be tried.
type hopelessKey struct {
	Spec
	Terms
	uid, leases int
	team        string
	ttl         time.Duration
}

func party(le *lease) string { return cmp.Or(le.Team, fmt.Sprint("uid ", le.Owner.UID)) }

// sortByTurn puts guarantees first; then those who have waited long, so that nobody starves; then whoever holds least.
func (l *Ledger) sortByTurn(waiting []*request) {
	holds := map[string]float64{}
	for _, le := range l.leases {
		if len(le.holds) > 0 && !le.ending() {
			holds[party(le)] += le.gpus()
		}
	}
	for _, r := range waiting {
		if r.size.leases == 0 {
			r.size = amountOf(l.idealRooms().placeAll(r.want(), len(r.leases)))
		}
		r.turn = holds[party(r.leases[0])]
		if r.entitled = l.entitled(r, r.turn); r.entitled {
			r.turn = -2
		} else if l.now.Sub(r.arrived) >= l.config.Policy.SeniorAfter.Duration {
			r.turn = -1
		} else if !r.Wait {
			r.turn = math.Inf(1) // it takes what the queue leaves
		}
	}
	slices.SortStableFunc(waiting, func(a, b *request) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.number, b.number)) })
}

// admit finds room for a request, lets it wait, or refuses it. It reports whether the request got a place.
func (l *Ledger) admit(r *request, p *pass) bool {
	first := r.leases[0]
	key := hopelessKey{r.Spec, first.Terms, first.Owner.UID, len(r.leases), first.Team, first.TTL}
	if why, known := p.hopeless[key]; known && r.queued {
		l.keepWaiting(r, p, why)
		return false
	}
	if r.queued && l.now.Sub(r.retriedAt) > 2*retryDelay {
		r.since, r.retriedAt = l.seq, l.now // a card that failed it gets another chance
	}
	l.asking = first
	defer func() { l.asking = nil }()

	rooms := l.rooms(everyLease)
	grants := rooms.placeAll(r.want(), len(r.leases))
	asked := r.size
	if grants != nil {
		asked = amountOf(grants)
	}
	refusal := cmp.Or(l.checkCaps(r, asked, notEnding), l.checkBorrowing(r, asked))
	if refusal == nil && l.checkCaps(r, asked, everyLease) != nil {
		grants = nil // its own lease is still ending
	}
	if refusal == nil && l.awaitRoom(r, &grants) {
		return false
	}
	switch {
	case refusal != nil:
	case grants != nil && r.DryRun:
		l.answerDryRun(r, grants)
		return false
	case grants != nil:
		rooms.commit()
		for i, le := range r.leases {
			l.attach(le, grants[i])
		}
		r.queued = false
		l.markBorrowers()
		return true
	case l.learnProfiles(r) || (!r.queued && l.lookAgain(r)):
		return false
	default:
		refusal = l.explain(r)
	}

	passing := refusal.Reason == ReasonNoRoom || refusal.Reason == ReasonCardInUse || refusal.Reason == ReasonNotReady ||
		(refusal.Reason == ReasonCapReached && l.checkCaps(r, asked, func(*lease) bool { return false }) == nil) ||
		(r.queued && refusal.Reason == ReasonHardware)
	if !r.Wait || r.DryRun || !passing {
		l.turnDown(r, refusal)
		return false
	}
	if grants == nil && refusal.Reason != ReasonCapReached && !p.headHeld && l.checkBorrowing(r, asked) == nil {
		p.headHeld = l.holdRoomFor(r)
	}
	p.hopeless[key], _, _ = strings.Cut(refusal.Message, "\n")
	p.hopeless[key] = strings.TrimSuffix(p.hopeless[key], queueHint)
	l.keepWaiting(r, p, p.hopeless[key])
	return false
}

func (l *Ledger) keepWaiting(r *request, p *pass, why string) {
	if r.WaitFor > 0 && l.now.Sub(r.arrived) >= r.WaitFor {
		l.turnDown(r, refuse(ReasonNoRoom, "gave up after waiting %s: %s", share.FormatDuration(r.WaitFor), why))
		return
	}
	p.position++
	if r.position == 0 {
		l.notify("queued", r.leases[0], fmt.Sprintf("number %d in the queue: %s", p.position, why))
	}
	r.queued, r.position, r.waiting = true, p.position, why
}

// awaitRoom reports whether the request waits for room that is being freed, after preempting for it if it may.
// A dry run does not wait, and gets the grants that it would have.
func (l *Ledger) awaitRoom(r *request, grants *[][]Grant) bool {
	if r.freeingSince.IsZero() || r.queued {
		r.freeingSince = l.now
	}
	if l.now.Sub(r.freeingSince) > l.config.Policy.GracePeriod.Duration+freeingPatience {
		return false
	}
	for mayPreempt := r.entitled && !r.DryRun; ; mayPreempt = false {
		var later rooms
		var freed [][]Grant
		if slices.ContainsFunc(l.leases, (*lease).ending) {
			later = l.rooms(notEnding)
			freed = later.placeAll(r.want(), len(r.leases))
		}
		switch {
		case freed != nil && r.DryRun && *grants == nil:
			*grants = freed
		case freed != nil && !r.DryRun && (*grants == nil || preference(freed[0][0].Isolation) < preference((*grants)[0][0].Isolation)):
			l.reserve(later, freed, nil, time.Time{})
			r.waiting, r.queued = "waiting for an ended lease's processes to exit", false
			return true
		case *grants == nil && mayPreempt && l.preempt(r):
			continue
		}
		return false
	}
}

// reservation keeps later requests out of the room that an earlier one waits for.
type reservation struct {
	card     *card
	grant    Grant
	span     placement.Mask
	blockers []*lease
	until    time.Time // a lease that will have expired by then is in nobody's way
}

// holdRoomFor sets aside the place that will be free soonest. Leases granted later never come into it, so the waiter's turn comes.
func (l *Ledger) holdRoomFor(r *request) bool {
	byEnd := func(a, b *lease) int {
		far := l.now.AddDate(100, 0, 0)
		return cmp.Or(cmp.Or(a.Expires, far).Compare(cmp.Or(b.Expires, far)), a.Created.Compare(b.Created))
	}
	latestFirst := slices.DeleteFunc(slices.Clone(l.leases), func(le *lease) bool { return len(le.holds) == 0 || le.ending() })
	slices.SortStableFunc(latestFirst, func(a, b *lease) int { return byEnd(b, a) })
	var blockers []*lease
	var cards []*card
	for _, scope := range l.scopes(r) {
		if inWay, enough := l.spare(r, scope, onCards(latestFirst, scope)); enough && len(inWay) > 0 && (blockers == nil || byEnd(inWay[0], blockers[0]) < 0) {
			blockers, cards = inWay, scope
		}
	}
	if blockers == nil {
		return false
	}
	future := l.without(cards, blockers)
	l.reserve(future, future.placeAll(r.want(), len(r.leases)), blockers, blockers[0].Expires)
	return true
}

func (l *Ledger) reserve(future rooms, grants [][]Grant, blockers []*lease, until time.Time) {
	for _, grant := range slices.Concat(grants...) {
		room := future[slices.IndexFunc(future, func(r *room) bool { return r.UUID == grant.Card })]
		kept := reservation{card: room.card, grant: grant, blockers: blockers, until: until}
		if in := findInstance(room.instances, grant.Instance); in != nil {
			kept.span = in.span()
		}
		l.reservations = append(l.reservations, kept)
	}
}

// respect takes a reservation out of the room.
func (r *room) respect(kept reservation, counts func(*lease) bool) {
	switch {
	case kept.span != 0:
		r.reserved |= kept.span
		r.closed = r.closed || r.claimed(0)
	case kept.grant.soft() && !slices.ContainsFunc(r.claims, func(c claim) bool { return c.Isolation != kept.grant.Isolation || c.Instance != 0 }):
		// What its blockers hold is set aside already.
		rest := kept.grant.MemoryMiB + kept.grant.OverheadMiB
		for _, h := range r.holds {
			if counts(h.lease) && (h.lease.ending() || slices.Contains(kept.blockers, h.lease)) {
				rest -= h.MemoryMiB + h.OverheadMiB
			}
		}
		r.claims = append(r.claims, claim{Grant: Grant{Isolation: kept.grant.Isolation, MemoryMiB: max(rest, 0)}, uid: -1})
	default:
		r.closed = true
	}
}
