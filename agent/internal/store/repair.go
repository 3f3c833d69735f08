package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Repair replaces a state file whose leases may be damaged with all that can be read of it, and keeps the damaged one.
// It returns a report, line by line. A file whose leases are whole is left to Open.
func Repair(dir string) ([]string, error) {
	s, err := lock(dir)
	if err != nil {
		return nil, err
	}
	defer s.lock.Close()
	_, damage := readState(s.path)
	switch {
	case errors.Is(damage, fs.ErrNotExist):
		return []string{s.path + " does not exist, so no lease is known"}, nil
	case damage == nil:
		return []string{"the leases in " + s.path + " are whole"}, nil
	case errors.As(damage, new(newerError)), errors.Is(damage, fs.ErrPermission):
		return nil, s.explain(damage)
	}
	content, err := os.ReadFile(s.path)
	if err != nil {
		return nil, err
	}
	found := carve(content)
	r := &repair{history: found.history}
	r.say("%s is damaged: %v", s.path, damage)
	r.readTree(s.path)
	r.recoverLeases(found.leases)
	r.recoverCards(found.cards)
	r.recoverBookings(found.waiters)
	r.recoverReservations(found.reservations)
	r.recoverJobs(found.jobs, found.tasks)
	r.reportLostJobs()
	r.reportLeases()
	kept, err := s.replaceDamaged(r.state, r.history)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be rewritten, and was left as it is: %w", s.path, err)
	}
	r.say("%s", r.history.describe())
	r.say("the damaged file is kept as %s", kept)
	return r.report, nil
}

// repair is the state as far as it has been pieced together.
type repair struct {
	state   record.State
	history history
	report  []string

	tree       record.State // what bbolt still reads: the last commit, or the one before
	treeRead   bool
	treeCommit int                     // 0 if its records have no numbers
	treeSerial uint64                  // of the last entry of the history that the tree has had
	open       map[string]record.Event // the grants that the history knows no end of, by lease
	ended      map[string]time.Time
}

func (r *repair) say(format string, args ...any) {
	r.report = append(r.report, fmt.Sprintf(format, args...))
}

func (r *repair) readTree(path string) {
	err := inspect(path, false, func(tx *bolt.Tx) (err error) {
		r.tree, err = stateIn(tx)
		if entries := tx.Bucket(historyBucket); entries != nil {
			r.treeSerial = entries.Sequence()
		}
		if found, _ := formatOf(tx); found > 1 {
			r.treeCommit = tx.ID()
		}
		return err
	})
	r.treeRead = err == nil
	if !r.treeRead {
		r.tree = record.State{}
	}
	r.open = map[string]record.Event{}
	r.ended = map[string]time.Time{}
	for _, entry := range r.history {
		switch event := entry.record; event.Kind {
		case record.EventGranted:
			// A tree that can be read has the last word on what was granted before it. An entry for the end may just be missing.
			if !r.treeRead || serialOf(entry.key) > r.treeSerial {
				r.open[event.Lease] = event
			}
		case record.EventEnded:
			delete(r.open, event.Lease)
			r.ended[event.Lease] = event.Time
		}
	}
}

// recoverLeases keeps the latest version of each lease that is not known to have ended.
func (r *repair) recoverLeases(found []leaseVersion) {
	latest := map[string]leaseVersion{}
	for _, lease := range r.tree.Leases {
		latest[lease.ID] = leaseVersion{Lease: lease, Commit: r.treeCommit}
	}
	for _, lease := range found {
		known, isKnown := latest[lease.ID]
		_, isOpen := r.open[lease.ID]
		// A lease that a readable tree lacks was deleted, unless it was granted in the commit that is missing.
		if (isKnown && lease.isLaterThan(known)) || (!isKnown && (isOpen || !r.treeRead)) {
			latest[lease.ID] = lease
		}
	}
	newestFirst := slices.SortedFunc(maps.Values(latest), func(a, b leaseVersion) int { return b.Created.Compare(a.Created) })
	for _, lease := range newestFirst {
		hasEnded := !r.ended[lease.ID].Before(lease.Created)
		// One whose device was given to a later lease has ended too, though the history has lost that.
		wasSucceeded := slices.ContainsFunc(r.state.Leases, func(later record.Lease) bool { return excludeEachOther(lease.Lease, later) })
		if !hasEnded && !wasSucceeded {
			r.state.Leases = append(r.state.Leases, lease.Lease)
		}
	}
}

func excludeEachOther(a, b record.Lease) bool {
	for _, x := range a.Allocations {
		for _, y := range b.Allocations {
			if x.Card == "" || x.Card != y.Card {
				continue
			}
			needDifferentModes := (x.Instance == 0) != (y.Instance == 0)
			canShare := x.Isolation.IsSoft() && x.Isolation == y.Isolation
			if needDifferentModes || (x.Device == y.Device && !canShare) {
				return true
			}
		}
	}
	return false
}

// recoverCards keeps the version of each card that has most of the leases' instances, and of those the one that has made most.
func (r *repair) recoverCards(found []record.Card) {
	best := map[string]record.Card{}
	for _, card := range r.tree.Cards {
		best[card.UUID] = card
	}
	for _, card := range found {
		known, isKnown := best[card.UUID]
		if !isKnown || cmp.Or(cmp.Compare(r.countBacked(card), r.countBacked(known)), cmp.Compare(card.LastSerial, known.LastSerial)) > 0 {
			best[card.UUID] = card
		}
	}
	r.state.Cards = slices.Collect(maps.Values(best))
	for _, lease := range r.state.Leases {
		for i := range lease.Allocations {
			if a := &lease.Allocations[i]; a.Instance != 0 && !backs(best[a.Card], *a) {
				r.say("lease %s has lost the record of its instance, and will get another", lease.ID)
				a.Unplace()
			}
		}
	}
}

func (r *repair) countBacked(card record.Card) int {
	count := 0
	for _, lease := range r.state.Leases {
		for _, a := range lease.Allocations {
			if backs(card, a) {
				count++
			}
		}
	}
	return count
}

// backs reports whether the card's record has the allocation's instance.
func backs(card record.Card, a record.Allocation) bool {
	in := card.Instances.Find(a.Instance)
	return card.UUID == a.Card && in != nil && a.ComputeIndex < len(in.Computes) && in.Computes[a.ComputeIndex].UUID == a.Device
}

func (r *repair) reportLeases() {
	for _, lease := range r.state.Leases {
		r.say("saved: lease %s of %s, %s", lease.ID, lease.Owner.Name, lease.Spec.Share.Describe())
		delete(r.open, lease.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(r.open)) {
		grant := r.open[id]
		r.say("lost: lease %s of %s, %s; unless it had ended, its work runs on without a lease", id, grant.Owner.Name, grant.Message)
	}
	if r.treeRead {
		r.say("the last change to a lease or a card may be lost, such as a renewal or a drain")
	} else {
		r.say("these are the latest versions that were found; check `fracgpuctl leases`, `jobs` and drained cards, and `status` for work whose lease is lost without a trace")
	}
}
