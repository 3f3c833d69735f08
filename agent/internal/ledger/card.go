package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/mig/layout"
)

type card struct {
	CardRecord
	dirty bool

	present bool // the driver has shown it to this daemon
	isNew   bool // and had not shown it to an earlier one
	facts   gpu.Card
	state   gpu.State
	holds   []*hold
	strays  []gpu.Process // processes of no lease

	config      *config.Config
	mode        config.Mode
	rule        *layout.Rule
	fixed       []layout.Instance // the instances that the rule asks for
	modeProblem string
	layoutWait  string
	retiring    bool
	probing     bool // MIG is wanted only to read the profiles

	sample    gpu.Sample
	sampledAt time.Time

	running    *running
	hung       bool
	unreadable error     // why the last look failed
	seen       uint64    // the event at which the last good look was ordered
	lookedAt   time.Time // when the last look, good or bad, was ordered
	lookWanted uint64
	troubles   map[opKind]trouble
	failures   map[stepKey]trouble
	reset      *ResetCard // asked for, and not over
	caveat     string
	fullLookAt time.Time
	admitted   *Admit // what the worker last carried out; nil when that is unknown
}

func (l *Ledger) cardFor(uuid string) *card {
	if c := l.byUUID[uuid]; c != nil {
		return c
	}
	c := &card{
		CardRecord: CardRecord{UUID: uuid, Boot: l.boot}, facts: gpu.Card{Index: -1, UUID: uuid},
		config: l.config, troubles: map[opKind]trouble{}, failures: map[stepKey]trouble{},
	}
	l.cards, l.byUUID[uuid] = append(l.cards, c), c
	return c
}

// Found says that the driver has a card.
type Found struct{ Card gpu.Card }

func (e Found) apply(l *Ledger) {
	c := l.cardFor(e.Card.UUID)
	c.present, c.facts, c.lookWanted = true, e.Card, l.seq
	if c.BusID != e.Card.BusID {
		c.isNew = c.BusID == ""
		c.BusID = e.Card.BusID
		c.dirty = true
	}
	if c.Boot != l.boot {
		c.Boot, c.Fault, c.dirty = l.boot, Fault{}, true
		for i := range c.Instances {
			c.Instances[i].unbuild()
		}
	}
	c.configure(l.config)
	// An index of -1 wraps around, which puts the missing cards last.
	slices.SortStableFunc(l.cards, func(a, b *card) int { return cmp.Compare(uint(a.facts.Index), uint(b.facts.Index)) })
}

// Refresh asks for a new look at every card.
type Refresh struct{}

func (Refresh) apply(l *Ledger) {
	for _, c := range l.cards {
		c.lookAfter(l.seq)
	}
}

// Fresh reports whether every card that answers has been looked at since the given time.
func (l *Ledger) Fresh(since time.Time) bool {
	return l.host.Surveyed && !slices.ContainsFunc(l.cards, func(c *card) bool { return c.present && !c.hung && c.lookedAt.Before(since) })
}

func (c *card) lookAfter(seq uint64) { c.lookWanted = max(c.lookWanted, seq) }

func (c *card) healthy() bool { return c.sickness() == "" }

// sickness says why the card cannot be worked with, or "".
func (c *card) sickness() string {
	switch {
	case !c.present:
		return "is missing"
	case c.hung:
		return "does not answer: a call to the driver hangs"
	case c.unreadable != nil:
		return fmt.Sprintf("cannot be read (%v)", c.unreadable)
	}
	return ""
}

// configure works out the card's mode and layout. A setting that the card cannot follow becomes a warning.
func (c *card) configure(settings *config.Config) {
	c.config, c.mode, c.rule, c.fixed, c.modeProblem = settings, settings.ModeFor(c.facts), nil, nil, ""
	if c.facts.VGPU {
		c.facts.Fraction, _ = settings.Driver.Fraction(c.facts.Model)
	}
	if c.mode == config.ModeMIG && !c.facts.MIGCapable {
		c.mode, c.modeProblem = config.ModeAuto, "is set to mode mig but does not support MIG, so it runs in auto"
	}
	if lack := c.lacksMPS(); c.mode == config.ModeMPS && c.seen > 0 && lack != nil {
		c.mode, c.modeProblem = config.ModeAuto, "is set to mode mps but runs in auto: it "+lack.text
	}
	rule := settings.MIG.Layout.For(c.facts)
	if rule == nil || !c.facts.MIGCapable || (c.mode != config.ModeAuto && c.mode != config.ModeMIG) {
		return
	}
	if len(c.state.Profiles) > 0 {
		var err error
		if c.fixed, err = rule.Instances(c.state.Profiles); err == nil {
			_, err = arrange(c.fixed, 0)
		}
		if err != nil {
			c.fixed, c.modeProblem = nil, fmt.Sprintf("cannot take the configured layout, which is ignored for it: %v", err)
			return
		}
	}
	c.rule, c.mode = rule, config.ModeAuto
	if rule.Enabled() {
		c.mode = config.ModeMIG
	}
}

// forbids says why the card's settings rule a kind of share out.
func (c *card) forbids(isolation Isolation) *obstacle {
	switch {
	case isolation == MIG && c.facts.VGPU:
		return blocked("is a vGPU, and a guest cannot create MIG instances")
	case isolation == MIG && !c.facts.MIGCapable:
		return blocked("does not support MIG")
	case isolation == MIG && c.rule != nil && !c.rule.Enabled():
		return blocked("has MIG turned off by the configured layout")
	case c.mode != config.ModeAuto && string(c.mode) != string(isolation):
		return blocked("is set to mode %s", c.mode)
	}
	return nil
}

func (c *card) hidesProfiles() bool {
	return c.facts.MIGCapable && c.seen > 0 && !c.state.MIG && len(c.state.Profiles) == 0
}

// wantsMIG returns the MIG mode that the card should have, if anything calls for one. Leases come before settings.
func (c *card) wantsMIG() (on, decided bool) {
	switch {
	case !c.facts.MIGCapable:
		return false, false
	case len(c.holds) > 0:
		return c.holds[0].Instance != 0, true
	case c.retiring && c.MIGBefore != nil:
		return *c.MIGBefore, true
	case c.mode == config.ModeMIG || c.probing:
		return true, true
	}
	return false, c.mode == config.ModeMPS || c.rule != nil
}

// path returns how the card is shared, and why.
func (c *card) path() (path, why string) {
	switch {
	case c.rule != nil && c.rule.Enabled():
		return "mig", "the configured layout turns MIG on"
	case c.facts.VGPU && c.mode != config.ModeOff:
		return "vgpu", "the device is a vGPU"
	case c.mode != config.ModeAuto:
		return string(c.mode), "the configuration sets this mode"
	case c.forbids(MIG) == nil && (c.state.MIG || !c.config.HandsOff):
		return "mig", "the card supports MIG"
	}
	why = "the card does not support MIG"
	if c.facts.MIGCapable {
		why = "MIG is off and must stay so"
	}
	if lack := c.lacksMPS(); lack != nil {
		return "timeslice", why + ", and it " + lack.text
	}
	return "mps", why + ", and MPS is installed"
}

// leasesOn lists the leases that hold something on the cards, each once.
func leasesOn(cards []*card) []*lease {
	var leases []*lease
	for _, c := range cards {
		for _, h := range c.holds {
			if len(h.lease.holds) == 1 || !slices.Contains(leases, h.lease) {
				leases = append(leases, h.lease)
			}
		}
	}
	return leases
}

func (c *card) holdsOn(serial int) bool {
	return slices.ContainsFunc(c.holds, func(h *hold) bool { return h.Instance == serial })
}

// evict takes an instance's holds off it, to be placed again. A unit of -1 means all.
func (c *card) evict(serial, unit int) {
	for _, h := range slices.Clone(c.holds) {
		if h.Instance == serial && (unit < 0 || h.Unit == unit) {
			h.unseat()
		}
	}
}
