package ledger

import (
	"cmp"
	"slices"
)

// want is a request as placement sees it.
type want struct {
	Spec
	uid     int
	since   uint64
	avoid   []*card
	private bool // its instance is its alone, and is destroyed after it
	flock   string
	only    Isolation // narrows a search to one of its kinds
}

func (w want) selects(c *card) bool {
	return (w.GPU == "" || c.facts.Is(w.GPU)) && (w.Model == "" || c.facts.IsModel(w.Model)) && !slices.Contains(w.avoid, c)
}

func (w want) devices() int { return w.Count * max(w.Share.Cards, 1) }

// single returns the request for one of its shares.
func (w want) single() want {
	w.Count, w.Share.Cards = 1, min(w.Share.Cards, 1)
	return w
}

// sharing is one way of dividing a card.
type sharing interface {
	// offers lists the ways in which one share fits on the card, or says why there is none.
	offers(r *room, w want) ([]offer, *obstacle)
	// crowded reports whether a process with no lease has taken what the grant was given.
	crowded(r *room, grant Grant) bool
}

var (
	sharings = map[Isolation]sharing{MIG: migSharing{}, Whole: wholeSharing{}, MPS: mpsSharing{}, Timeslice: timesliceSharing{}}
	// A share with hardware around it comes before a soft one.
	preferred = []Isolation{MIG, Whole, MPS, Timeslice}
)

func preference(isolation Isolation) int { return slices.Index(preferred, isolation) }

// isolations returns the kinds of share that would satisfy the request, best first.
func (w want) isolations() []Isolation {
	switch {
	case w.only != "":
		return []Isolation{w.only}
	case w.Share.Cards > 0:
		return []Isolation{Whole}
	case w.Share.IsProfile():
		return []Isolation{MIG}
	case w.Isolation == Any:
		return preferred
	case w.Isolation == Hard:
		return []Isolation{MIG, Whole}
	}
	return []Isolation{w.Isolation}
}

// offer is one way to fit a share.
type offer struct {
	room   *room
	grant  Grant
	create *Instance
	evict  []int // serials of warm instances that give way
	rank   rank
}

// rank orders offers. Lower is better, and earlier fields decide first.
type rank struct {
	size     float64 // how much the share takes
	flocking int     // leases of its flock on the card
	mismatch int     // among profiles of that size, how far down the request's preference
	troubled int     // the card's last attempt at this failed
	cost     int     // what it takes from future requests
	effort   effort
}

type effort int

const (
	effortNone effort = iota
	effortBuild
	effortEvict
	effortSwitch
)

func compareOffers(a, b offer) int {
	x, y := a.rank, b.rank
	return cmp.Or(cmp.Compare(x.size, y.size), cmp.Compare(x.flocking, y.flocking), cmp.Compare(x.mismatch, y.mismatch), cmp.Compare(x.troubled, y.troubled),
		cmp.Compare(x.cost, y.cost), cmp.Compare(x.effort, y.effort))
}

// offersOf lists what one card can give in one way.
func (r *room) offersOf(isolation Isolation, w want) ([]offer, *obstacle) {
	if failed := r.troubleFor(stepKey{kindAdmit, isolation}, w); failed != nil {
		return nil, failed
	}
	if closed := r.closedTo(w); closed != nil {
		return nil, closed
	}
	offers, why := sharings[isolation].offers(r, w)
	for i := range offers {
		o := &offers[i]
		o.room = r
		for _, c := range r.claims {
			if w.flock != "" && c.flock == w.flock {
				o.rank.flocking++
			}
		}
		if (o.grant.Instance != 0 || o.create != nil) != r.state.MIG {
			o.rank.effort = effortSwitch
		}
		if o.rank.effort != effortNone {
			o.rank.troubled = len(r.troubles)
		}
	}
	return offers, why
}

// bestOffers returns each card's best offer, best first. Among equals the lower index and the higher slice win,
// as with the driver's own choice.
func (rs rooms) bestOffers(isolation Isolation, w want) []offer {
	var best []offer
	for _, r := range rs {
		if offers, _ := r.offersOf(isolation, w); len(offers) > 0 {
			slices.Reverse(offers)
			best = append(best, slices.MinFunc(offers, compareOffers))
		}
	}
	slices.SortStableFunc(best, compareOffers)
	return best
}

// offer reports whether any card has one such share.
func (rs rooms) offer(isolation Isolation, w want) bool {
	return slices.ContainsFunc(rs, func(r *room) bool {
		offers, _ := r.offersOf(isolation, w)
		return len(offers) > 0
	})
}

// hold reports whether the leases would fit, and leaves the rooms as they are.
func (rs rooms) hold(w want, leases int) bool {
	if w.devices()*leases > 1 {
		return rs.clone().placeAll(w, leases) != nil
	}
	return slices.ContainsFunc(w.isolations(), func(isolation Isolation) bool { return rs.offer(isolation, w) })
}

// placeAll places several leases of the same request, all or none. After a failure the rooms are spoilt.
func (rs rooms) placeAll(w want, leases int) [][]Grant {
	var all [][]Grant
	for range leases {
		grants := rs.place(w)
		if grants == nil {
			return nil
		}
		all = append(all, grants)
	}
	return all
}

// place finds all shares of one lease, in the same isolation, and takes them. It returns nil and changes nothing when they do not fit.
func (rs rooms) place(w want) []Grant {
	for _, isolation := range w.isolations() {
		var grants []Grant
		if isolation == MIG && w.devices() > 1 {
			grants = rs.placeOneByOne(isolation, w)
		} else if offers := rs.bestOffers(isolation, w); len(offers) >= w.devices() {
			for _, o := range closest(offers, w.devices()) {
				grants = append(grants, o.room.take(o, w))
			}
		}
		if grants != nil {
			return grants
		}
	}
	return nil
}

// placeOneByOne is for shares of which one card can give several.
func (rs rooms) placeOneByOne(isolation Isolation, w want) []Grant {
	trial := rs.clone()
	var grants []Grant
	for range w.devices() {
		offers := trial.bestOffers(isolation, w)
		if len(offers) == 0 {
			return nil
		}
		grants = append(grants, offers[0].room.take(offers[0], w))
	}
	copy(rs, trial)
	return grants
}
