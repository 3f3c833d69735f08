package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// explain says why a request fits nowhere now.
func (l *Ledger) explain(r *request) *Refusal {
	w, now, ideal := r.want(), l.rooms(everyLease), l.idealRooms()
	if len(now) == 0 && l.driver.State == vgpu.Installing {
		return refuse(ReasonNotReady, "no GPU yet: %s\nfollow it with `fracgpuctl driver status --wait`", l.hostProblem().Message)
	} else if len(now) == 0 {
		return refuse(ReasonNoGPU, "this host has no GPU to lease: %s", cmp.Or(l.hostProblem().Message, "the driver lists none"))
	}
	if !slices.ContainsFunc(now, func(room *room) bool { return w.selects(room.card) }) {
		var have findings
		for _, room := range now {
			have.add(room.card, "is "+room.facts.Model)
		}
		return refuse(ReasonNeverFits, "no card matches %q: %s", strings.TrimSpace(w.GPU+" "+w.Model), have)
	}
	what := w.Share.Describe()
	if times := w.Count * len(r.leases); times > 1 {
		what = fmt.Sprintf("%d x %s", times, what)
	}
	if !ideal.hold(w, len(r.leases)) && !slices.ContainsFunc(now, func(room *room) bool { return room.mayYetServe(w) }) {
		return refuse(ReasonNeverFits, "%s can never fit on this host: %s", what, whyNever(w, ideal))
	}
	reason, why := whyNotNow(w, now, ideal)
	if reason != ReasonNoRoom {
		return refuse(reason, "cannot lease %s: %s", what, why)
	}
	return refuse(ReasonNoRoom, "no room for %s: %s", what, why)
}

// withWaysOut adds what else there is to a refusal for lack of room. A waiter is not told, which spares the search.
func (l *Ledger) withWaysOut(r *request, refusal *Refusal) *Refusal {
	if refusal.Reason != ReasonNoRoom {
		return refusal
	}
	w, now, lines := r.want(), l.rooms(everyLease), []string{refusal.Message}
	if fits := now.fits(w); len(fits) > 0 {
		lines = append(lines, "fits now: "+strings.Join(fits, ", "))
	}
	if next := l.nextToEnd(w); next != nil {
		lines = append(lines, fmt.Sprintf("the next lease ends in %s (%s, %s)",
			share.FormatDuration(next.Expires.Sub(l.now)), next.Owner.Name, next.Spec.Share.Describe()))
	}
	return refuse(ReasonNoRoom, "%s; add --wait to queue", strings.Join(lines, "\n"))
}

// mayYetServe reports whether too little is known of the card to say that the request never fits on it.
func (r *room) mayYetServe(w want) bool {
	hidden := r.hidesProfiles() && !r.config.HandsOff && slices.Contains(w.isolations(), MIG) && r.forbids(MIG) == nil
	return w.selects(r.card) && (r.seen == 0 || hidden)
}

func whyNever(w want, ideal rooms) findings {
	var found findings
	for _, room := range ideal {
		if !w.selects(room.card) {
			continue
		}
		if count := room.count(w); count > 0 {
			found.add(room.card, fmt.Sprintf("can hold only %d", count))
			continue
		}
		var texts []string
		for _, isolation := range w.isolations() {
			if _, why := room.offersOf(isolation, w); why != nil && !slices.Contains(texts, why.text) {
				texts = append(texts, why.text)
			}
		}
		found.add(room.card, strings.Join(texts, ", and "))
	}
	return found
}

// whyNotNow asks each card that could serve the request if it were empty. When all give the same kind of answer, that is the reason.
func whyNotNow(w want, now, ideal rooms) (Reason, findings) {
	var found findings
	var reasons []Reason
	for i, room := range now {
		for _, isolation := range w.isolations() {
			if best, _ := ideal[i].offersOf(isolation, w); len(best) == 0 && !room.mayYetServe(w) {
				continue
			}
			_, why := room.offersOf(isolation, w)
			if why == nil {
				why = blocked("has room for %d", room.count(w))
			}
			found.add(room.card, why.text)
			reasons = append(reasons, why.reason)
			break
		}
	}
	if reasons = slices.Compact(reasons); len(reasons) == 1 {
		return reasons[0], found
	}
	return ReasonNoRoom, found
}

// count returns how many such shares the card could give now.
func (r *room) count(w want) int {
	trial, count := rooms{r}.clone(), 0
	for count < 64 && trial.place(w.single()) != nil {
		count++
	}
	return count
}

// fits names the shares that the same user could lease now, largest first.
func (rs rooms) fits(w want) []string {
	var names []string
	try := func(s share.Share, isolation Isolation) {
		w.Share = s
		if rs.offer(isolation, w) {
			names = append(names, s.String())
		}
	}
	w.Count, w.ComputePercent, w.Isolation = 1, 0, Any
	try(share.Share{Cards: 1}, Whole)
	var profiles gpu.Profiles
	for _, r := range rs {
		for _, profile := range r.state.Profiles {
			if !slices.ContainsFunc(profiles, func(listed gpu.Profile) bool { return listed.Name == profile.Name }) {
				profiles = append(profiles, profile)
			}
		}
	}
	slices.SortStableFunc(profiles, func(a, b gpu.Profile) int {
		return cmp.Or(cmp.Compare(b.Name.GB, a.Name.GB), cmp.Compare(b.Name.Slices, a.Name.Slices))
	})
	for _, profile := range profiles {
		if profile.Name.Suffix == "" {
			try(share.Share{Profile: profile.Name}, MIG)
		}
	}
	largest := 0
	for _, r := range rs {
		if len(r.claims) > 0 || r.forbids(MIG) != nil {
			largest = max(largest, r.largestSoftShare(w))
		}
	}
	if largest > 0 {
		names = append(names, share.FormatSize(largest))
	}
	return names
}

func (l *Ledger) nextToEnd(w want) *lease {
	var next *lease
	for _, le := range l.leases {
		relevant := slices.ContainsFunc(le.holds, func(h *hold) bool { return h.card != nil && w.selects(h.card) })
		if relevant && le.granted && !le.ending() && !le.Expires.IsZero() && (next == nil || le.Expires.Before(next.Expires)) {
			next = le
		}
	}
	return next
}

// findings are statements about cards. Cards of which the same is true are named together.
type findings []finding

type finding struct {
	text  string
	cards []int
}

func (f *findings) add(c *card, text string) {
	i := slices.IndexFunc(*f, func(other finding) bool { return other.text == text })
	if i < 0 {
		i, *f = len(*f), append(*f, finding{text: text})
	}
	(*f)[i].cards = append((*f)[i].cards, c.facts.Index)
}

func (f findings) String() string {
	var parts []string
	for _, one := range f {
		if len(one.cards) == 1 {
			parts = append(parts, fmt.Sprintf("GPU %d %s", one.cards[0], one.text))
			continue
		}
		var runs []string
		for i := 0; i < len(one.cards); i++ {
			first := one.cards[i]
			for i+1 < len(one.cards) && one.cards[i+1] == one.cards[i]+1 {
				i++
			}
			if runs = append(runs, fmt.Sprint(first)); one.cards[i] > first {
				runs[len(runs)-1] += fmt.Sprintf("-%d", one.cards[i])
			}
		}
		parts = append(parts, fmt.Sprintf("each of GPUs %s %s", strings.Join(runs, ","), one.text))
	}
	return strings.Join(parts, "; ")
}
