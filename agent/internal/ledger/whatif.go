package ledger

import (
	"cmp"
	"slices"
	"sort"
)

// without returns the cards as they would be once those leases, and the ending ones, are gone.
func (l *Ledger) without(cards []*card, leases []*lease) rooms {
	gone := make(map[*lease]bool, len(leases))
	for _, le := range leases {
		gone[le] = true
	}
	return l.roomsOf(cards, func(le *lease) bool { return !le.ending() && !gone[le] })
}

func (l *Ledger) fitsWithout(r *request, cards []*card, gone []*lease) bool {
	return l.without(cards, gone).hold(r.want(), len(r.leases))
}

// shortestRun returns the first of the leases, as few as must go for that many leases of the request to fit.
func (l *Ledger) shortestRun(w want, count int, cards []*card, leases []*lease) (run []*lease, enough bool) {
	fits := func(gone int) bool { return l.without(cards, leases[:gone]).hold(w, count) }
	if !fits(len(leases)) {
		return nil, false
	}
	return leases[:sort.Search(len(leases), fits)], true
}

// firstOpening returns where the request would first fit if leases went one by one in the given order, and which stand in its way there.
func (l *Ledger) firstOpening(r *request, mayGo func(*lease) bool, order func(a, b *lease) int) (cards []*card, inWay []*lease) {
	inOrder := func(cards ...*card) []*lease {
		leases := slices.DeleteFunc(leasesOn(cards), func(le *lease) bool { return !mayGo(le) })
		slices.SortStableFunc(leases, order)
		return leases
	}
	// A request for n shares fits by the time that n cards have room for one each, so no other card matters.
	type opening struct {
		card  *card
		inWay []*lease
	}
	compare := func(a, b opening) int {
		if len(a.inWay) == 0 || len(b.inWay) == 0 {
			return cmp.Compare(len(a.inWay), len(b.inWay))
		}
		return order(a.inWay[len(a.inWay)-1], b.inWay[len(b.inWay)-1])
	}
	w := r.want()
	var first []opening
	shares := w.devices() * len(r.leases)
	for _, c := range l.cards {
		next := opening{c, inOrder(c)}
		for len(first) == shares && len(next.inWay) > 0 && compare(next, first[shares-1]) >= 0 {
			next.inWay = next.inWay[:len(next.inWay)-1] // too late to matter
		}
		var enough bool
		if next.inWay, enough = l.shortestRun(w.single(), 1, []*card{c}, next.inWay); enough {
			first = append(first, next)
			slices.SortStableFunc(first, compare)
			first = first[:min(len(first), shares)]
		}
	}
	for _, o := range first {
		cards = append(cards, o.card)
	}
	inWay, enough := l.shortestRun(w, len(r.leases), cards, inOrder(cards...))
	if !enough && len(first) == shares { // they would give different kinds of share
		cards = l.cards
		inWay, _ = l.shortestRun(w, len(r.leases), cards, inOrder(cards...))
	}
	return cards, inWay
}
