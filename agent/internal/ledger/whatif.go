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

// fitsWithout reports whether that many leases of the request would fit on the cards once those are gone.
func (l *Ledger) fitsWithout(w want, count int, cards []*card, gone []*lease) bool {
	return l.without(cards, gone).hold(w, count)
}

// shortestRun returns the first of the leases, as few as must go for that many leases of the request to fit.
func (l *Ledger) shortestRun(w want, count int, cards []*card, leases []*lease) (run []*lease, enough bool) {
	fits := func(gone int) bool { return l.fitsWithout(w, count, cards, leases[:gone]) }
	if !fits(len(leases)) {
		return nil, false
	}
	return leases[:sort.Search(len(leases), fits)], true
}

// exodus is an order in which leases would go.
type exodus struct {
	mayGo func(*lease) bool
	order func(a, b *lease) int
}

func (e exodus) from(cards ...*card) []*lease {
	leases := slices.DeleteFunc(leasesOn(cards), func(le *lease) bool { return !e.mayGo(le) })
	slices.SortStableFunc(leases, e.order)
	return leases
}

// firstOpening returns cards on which the request would first fit as leases go, and the leases that must go from them.
func (l *Ledger) firstOpening(r *request, e exodus) (cards []*card, inWay []*lease) {
	// A request for n shares fits by the time that n cards have room for one of the same kind, so no other card matters.
	w := r.want()
	for _, isolation := range w.isolations() {
		one := w.single()
		one.only = isolation
		for _, c := range l.firstToOpen(one, w.devices()*len(r.leases), e) {
			if !slices.Contains(cards, c) {
				cards = append(cards, c)
			}
		}
	}
	inWay, _ = l.shortestRun(w, len(r.leases), cards, e.from(cards...))
	return cards, inWay
}

// firstToOpen returns that many cards, those that would first have room for one share.
func (l *Ledger) firstToOpen(one want, count int, e exodus) (cards []*card) {
	type opening struct {
		card  *card
		inWay []*lease
	}
	compare := func(a, b opening) int {
		if len(a.inWay) == 0 || len(b.inWay) == 0 {
			return cmp.Compare(len(a.inWay), len(b.inWay))
		}
		return e.order(a.inWay[len(a.inWay)-1], b.inWay[len(b.inWay)-1])
	}
	var first []opening
	for _, c := range l.cards {
		next := opening{c, e.from(c)}
		for len(first) == count && len(next.inWay) > 0 && compare(next, first[count-1]) >= 0 {
			next.inWay = next.inWay[:len(next.inWay)-1] // too late to matter
		}
		var enough bool
		if next.inWay, enough = l.shortestRun(one, 1, []*card{c}, next.inWay); enough {
			first = append(first, next)
			slices.SortStableFunc(first, compare)
			first = first[:min(len(first), count)]
		}
	}
	for _, o := range first {
		cards = append(cards, o.card)
	}
	return cards
}
