package ledger

import (
	"errors"
	"fmt"
	"slices"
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
)

// Look changes nothing. A quick one may skip the instances, which rarely change behind our back.
type Look struct{ Quick bool }

// SwitchMIG turns MIG on or off, on a card that is empty.
type SwitchMIG struct{ On bool }

// Build creates compute instances, and first their GPU instance if it is New.
type Build struct {
	ProfileID, Start int
	New              bool
	Computes         []int // slice counts
	serial           int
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

type running struct {
	op    Op
	seq   uint64
	since time.Time
}

// trouble is the last failure of a kind of step. It turns away the requests that were
// waiting when it happened; a later request makes the card try again.
type trouble struct {
	obstacle
	seq     uint64
	retryAt time.Time
}

const retryDelay = 5 * time.Second

func (l *Ledger) troubleNow(why obstacle) trouble {
	l.troubledAt = l.seq
	return trouble{why, l.seq, l.now.Add(retryDelay)}
}

func (t trouble) stops(w want) bool { return t.seq != 0 && t.seq >= w.since }

func (c *card) retryNow() {
	for kind, t := range c.troubles {
		t.retryAt = time.Time{}
		c.troubles[kind] = t
	}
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
	if admit, ok := done.op.(Admit); ok {
		l.noteAdmissions(c, admit, e)
	} else if e.Err != nil {
		l.fail(c, done.op, e.Err)
	} else {
		delete(c.troubles, done.op.kind())
	}
	l.noteHealth(c, wasSick)
}

func (l *Ledger) fail(c *card, op Op, err error) {
	t := l.troubleNow(obstacle{ReasonHardware, fmt.Sprintf("failed (%v)", err)})
	switch op := op.(type) {
	case SwitchMIG:
		c.probing = false
		t.obstacle = explainSwitch(op.On, err)
	case Build:
		if errors.Is(err, gpu.ErrNotSupported) && !errors.Is(err, gpu.ErrNotCreated) {
			l.refuseUnsupported(c, op, err)
			return
		}
	case Destroy:
		if in := findInstance(c.Instances, op.serial); in != nil {
			t.obstacle = obstacle{ReasonCardInUse, fmt.Sprintf("cannot remove its instance at slice %d (%v)", op.Start, err)}
			in.stuck = t
			l.replacePending(c)
		}
		return
	}
	l.noteTrouble(c, op.kind(), t)
	l.replacePending(c)
}

func (l *Ledger) noteTrouble(c *card, kind opKind, t trouble) {
	if c.troubles[kind].text != t.text {
		l.notify("card_trouble", nil, fmt.Sprintf("GPU %d %s", c.facts.Index, t.text))
	}
	c.troubles[kind] = t
}

// refuseUnsupported handles a compute profile that does not exist, which only a GPU instance can tell.
// Trying the other cards would turn MIG on for all of them to no end.
func (l *Ledger) refuseUnsupported(c *card, op Build, err error) {
	for _, h := range slices.Clone(c.holds) {
		if h.card != nil && h.Instance == op.serial && !h.lease.granted && h.device() == "" {
			l.turnDown(h.lease.request, refuse(ReasonNeverFits, "GPU %d cannot make it: %v", c.facts.Index, err))
			return
		}
	}
	l.noteTrouble(c, kindBuild, l.troubleNow(obstacle{ReasonHardware, fmt.Sprintf("failed (%v)", err)}))
}

func explainSwitch(on bool, err error) obstacle {
	verb := onOff(on)
	switch {
	case errors.Is(err, gpu.ErrResetRequired):
		return obstacle{ReasonResetRequired, fmt.Sprintf(
			"needs a reset to turn MIG %s, which this host cannot do: the change is pending until you reboot", verb)}
	case errors.Is(err, gpu.ErrInUse):
		return obstacle{ReasonCardInUse, fmt.Sprintf(
			"cannot turn MIG %s while it is in use by another client: stop its processes, and monitoring agents such as DCGM", verb)}
	}
	return obstacle{ReasonHardware, fmt.Sprintf("failed to turn MIG %s (%v)", verb, err)}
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
	if kind := c.running.op.kind(); kind == kindSwitch || kind == kindAdmit {
		limit = 45 * time.Second // a reset, or the start of a daemon
	}
	if l.now.Sub(c.running.since) > limit {
		wasSick := c.unfitness()
		c.hung = true
		l.noteHealth(c, wasSick)
	}
}
