package ledger

import (
	"slices"
	"sort"
)

// scopes returns the sets of cards in which to look for room: each card alone, unless the request needs several.
func (l *Ledger) scopes(r *request) [][]*card {
	w := r.want()
	cards := slices.DeleteFunc(slices.Clone(l.cards), func(c *card) bool { return !w.selects(c) })
	if w.devices()*len(r.leases) > 1 {
		return [][]*card{cards}
	}
	return slices.Collect(slices.Chunk(cards, 1))
}

// without returns the cards as they would be once those leases, and the ending ones, are gone.
func (l *Ledger) without(cards []*card, leases []*lease) rooms {
	gone := make(map[*lease]bool, len(leases))
	for _, le := range leases {
		gone[le] = true
	}
	return l.roomsOf(cards, func(le *lease) bool { return !le.ending() && !gone[le] })
}

func (l *Ledger) fitsWithout(r *request, cards []*card, gone []*lease) bool {
	return l.without(cards, gone).placeAll(r.want(), len(r.leases)) != nil
}

// shortestRun returns the first of the leases, as few as must go for the request to fit. It returns none if all would not be enough.
func (l *Ledger) shortestRun(r *request, cards []*card, leases []*lease) []*lease {
	if len(leases) == 0 || !l.fitsWithout(r, cards, leases) {
		return nil
	}
	return leases[:sort.Search(len(leases), func(count int) bool { return l.fitsWithout(r, cards, leases[:count]) })]
}
