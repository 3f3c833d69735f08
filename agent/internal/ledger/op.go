package ledger

import (
	"errors"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Order is one step for one card's worker. A card has at most one under way, and each ends in a Result.
type Order struct {
	Card string
	Op   Op
}

// Op is one of the steps below. After each the worker looks at the card.
type Op interface{ kind() opKind }

type opKind int

const (
	kindLook opKind = iota
	kindAdmit
	kindSwitch
	kindBuild
	kindDestroy
	kindReset
)

// Look changes nothing. A quick one may skip the instances, which rarely change behind our back.
type Look struct{ Quick bool }

// SwitchMIG turns MIG on or off, on a card that is empty.
type SwitchMIG struct {
	On        bool
	StopUnits []string // if the card is in use, it is tried again with these services stopped
}

// Reset resets a card that is empty, with those services stopped.
type Reset struct{ StopUnits []string }

// Build creates compute instances, and first their GPU instance if it is New.
type Build struct {
	ProfileID, Start int
	New              bool
	Computes         []int // slice counts
	serial           int
	total            int // how many compute instances it has afterwards
}

// Destroy removes a GPU instance with its compute instances.
type Destroy struct {
	ProfileID, Start int
	serial           int
}

func (Look) kind() opKind      { return kindLook }
func (Admit) kind() opKind     { return kindAdmit }
func (SwitchMIG) kind() opKind { return kindSwitch }
func (Build) kind() opKind     { return kindBuild }
func (Destroy) kind() opKind   { return kindDestroy }
func (Reset) kind() opKind     { return kindReset }

type running struct {
	op    Op
	seq   uint64
	since time.Time
}

// Result ends an Order.
type Result struct {
	Card    string
	Err     error      // of the step
	State   *gpu.State // nil when the card was not looked at, or the look failed
	Quick   bool       // the look skipped the instances
	LookErr error

	Admissions []Admission // after Admit: one for each tenant
}

func (e Result) apply(l *Ledger) {
	c := l.cardFor(e.Card)
	done, wasSick := c.running, c.unfitness()
	c.running, c.hung = nil, false
	l.changed = l.changed || c.probing // a request waits to learn the profiles
	if build, ok := done.op.(Build); ok && errors.Is(e.Err, gpu.ErrNotCreated) {
		// Whatever now stands in that place is someone else's.
		if in := findInstance(c.Instances, build.serial); in != nil && build.New {
			in.unbuild()
			c.dirty = true
		}
	}
	if e.State != nil || e.LookErr != nil {
		c.lookedAt, c.unreadable, c.lookWanted = done.since, e.LookErr, max(c.lookWanted, done.seq)
	}
	if e.State != nil {
		if !e.Quick {
			c.fullLookAt = l.now
		}
		c.seen = done.seq
		l.observe(c, *e.State)
		l.noteLook(c)
	}
	if e.Err == nil && e.State != nil {
		e.Err = checkEffect(done.op, *e.State)
	}
	switch op := done.op.(type) {
	case Look:
	case Admit:
		l.noteAdmissions(c, op, e)
	case Reset:
		l.finishReset(c, e.Err)
	default:
		if e.Err != nil {
			l.fail(c, op, e.Err)
		} else {
			delete(c.troubles, op.kind())
		}
	}
	l.noteHealth(c, wasSick)
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// watchForHang takes a card out of leasing while a step takes far longer than any real one has.
func (l *Ledger) watchForHang(c *card) {
	if c.running == nil || c.hung {
		return
	}
	limit := 15 * time.Second // a walk over all MIG devices has taken ten
	switch kind := c.running.op.kind(); {
	case kind == kindReset || l.resetting():
		limit = resetPatience // every card waits while one is reset
	case kind == kindSwitch || kind == kindAdmit:
		limit = 45 * time.Second // a switch that resets the card, or the start of a daemon
	}
	if min(l.now.Sub(c.running.since), l.now.Sub(l.resetEndedAt)) > limit {
		wasSick := c.unfitness()
		c.hung = true
		l.noteHealth(c, wasSick)
	}
}
