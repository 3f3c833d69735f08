package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Faulted brings an error that the driver has reported.
type Faulted struct {
	Card string
	gpu.Fault
}

// These Xids are an application's own doing.
var applicationXids = []int{13, 31, 43, 45, 68, 109}

func (e Faulted) apply(l *Ledger) {
	c, what := l.cardFor(e.Card), "an uncorrectable ECC error"
	if e.Xid != 0 {
		what = fmt.Sprint("Xid ", e.Xid)
	}
	var in *Instance
	if i := slices.IndexFunc(c.state.Instances, func(seen gpu.Instance) bool { return seen.ID == e.Instance }); i >= 0 {
		if at := slices.IndexFunc(c.Instances, func(record Instance) bool { return record.Stage == Built && record.Start == c.state.Instances[i].Start }); at >= 0 {
			in = &c.Instances[at]
		}
	}
	switch fault := (Fault{What: what, At: l.now}); {
	case slices.Contains(applicationXids, e.Xid) || slices.Contains(l.config.Health.IgnoreXids, e.Xid):
		l.notifyCard(c, in, "xid", "reported "+what+", and stays in service")
	case in != nil:
		in.Fault, c.dirty = fault, true
		l.notifyCard(c, in, "unhealthy", in.faultText())
	default:
		was := c.unfitness()
		c.Fault, c.dirty = fault, true
		l.noteHealth(c, was)
	}
}

func (in *Instance) faultText() string {
	if in.Fault.What == "" {
		return ""
	}
	return fmt.Sprintf("had %s in its instance at slice %d", in.Fault.What, in.Start)
}

// unfitness says why the card must not be leased, or "".
func (c *card) unfitness() string {
	switch {
	case c.sample.NeedsReset:
		return cmp.Or(c.sickness(), fmt.Sprintf("needs a reset: run `fracgpuctl reset %d` once it is empty, or reboot", c.facts.Index))
	case c.Fault.What != "":
		return cmp.Or(c.sickness(), "had a hardware fault ("+c.Fault.What+")")
	}
	return c.sickness()
}

// recover takes a fault as over when the card has answered since, asks for no reset, and has been quiet for long enough.
func (l *Ledger) recover(c *card) {
	over := func(f Fault) bool {
		return f.What != "" && c.healthy() && !c.sample.NeedsReset && c.sampledAt.After(f.At) && l.now.Sub(f.At) >= l.config.Health.RecoverAfter.Duration
	}
	l.clearFaults(c, over)
}

func (l *Ledger) clearFaults(c *card, over func(Fault) bool) {
	if was := c.unfitness(); over(c.Fault) {
		c.Fault, c.dirty = Fault{}, true
		l.noteHealth(c, was)
	}
	for i := range c.Instances {
		if in := &c.Instances[i]; over(in.Fault) {
			in.Fault, c.dirty = Fault{}, true
			l.notifyCard(c, in, "healthy", fmt.Sprintf("has its instance at slice %d back", in.Start))
		}
	}
}

// noteHealth tells the operator and the card's holders when it has left or rejoined leasing.
func (l *Ledger) noteHealth(c *card, was string) {
	is := c.unfitness()
	l.changed = l.changed || is != was // no request need wait for its look any more, or one can have its room
	switch {
	case was == "" && is != "":
		l.notifyCard(c, nil, "unhealthy", is)
	case was != "" && is == "":
		l.notifyCard(c, nil, "healthy", "has recovered")
	}
}

// notifyCard tells the holders of a card, or of one instance on it.
func (l *Ledger) notifyCard(c *card, only *Instance, kind, text string) {
	message := fmt.Sprintf("GPU %d %s", c.facts.Index, text)
	l.notify(kind, nil, message)
	for _, h := range c.holds {
		if h.lease.granted && (only == nil || h.Instance == only.Serial) {
			l.notify(kind, h.lease, message)
		}
	}
}

// Drain takes a card out of leasing by hand, or puts it back. Its leases stay.
type Drain struct {
	Ticket Ticket
	Caller Caller
	GPU    string
	On     bool
}

func (e Drain) apply(l *Ledger) {
	c, refusal := l.cardForAdmin(e.Caller, e.GPU, "drain or resume a card")
	if refusal != nil {
		l.deny(e.Ticket, refusal)
		return
	}
	l.changed = true
	if c.Drained, c.dirty = e.On, true; e.On {
		l.notifyCard(c, nil, "drained", "was drained by "+e.Caller.Name+": it takes no new leases")
	} else {
		l.clearFaults(c, func(f Fault) bool { return f.What != "" })
		c.forgetFailures()
		l.notifyCard(c, nil, "resumed", "was resumed by "+e.Caller.Name)
	}
	l.reply(e.Ticket)
}

// cardForAdmin finds the card on which an admin wants to do something.
func (l *Ledger) cardForAdmin(caller Caller, name, action string) (*card, *Refusal) {
	if refusal := l.CheckAdmin(caller, action); refusal != nil {
		return nil, refusal
	}
	i := slices.IndexFunc(l.cards, func(c *card) bool { return c.present && c.facts.Is(name) })
	if i < 0 {
		return nil, refuse(ReasonNotFound, "there is no GPU %q; `fracgpuctl status` lists them", name)
	}
	return l.cards[i], nil
}

// Sampled brings a card's measurements.
type Sampled struct {
	Card   string
	Sample gpu.Sample
}

func (e Sampled) apply(l *Ledger) {
	c := l.cardFor(e.Card)
	was := c.unfitness()
	c.sample, c.sampledAt = e.Sample, l.now
	l.noteHealth(c, was)
}

// currentSample returns the card's measurements, or none when it has stopped giving them.
func (l *Ledger) currentSample(c *card) (sample gpu.Sample, current bool) {
	if !c.healthy() || l.now.Sub(c.sampledAt) > l.config.Metrics.Interval.Duration+3*time.Second {
		return gpu.Sample{}, false
	}
	return c.sample, true
}

// activity returns the part of the time that the hold's own processes computed, where that can be told from its neighbours'.
func (l *Ledger) activity(h *hold) (part float64, measured bool) {
	if h.card == nil {
		return 0, false
	}
	c := h.card
	sample, _ := l.currentSample(c)
	if h.Isolation == Whole {
		percent, measured := sample.Card[gpu.FieldUtilization]
		return percent / 100, measured
	}
	if h.Instance != 0 {
		alone := !slices.ContainsFunc(c.holds, func(other *hold) bool { return other != h && other.Instance == h.Instance })
		for _, seen := range c.state.Instances {
			if slices.ContainsFunc(seen.Computes, func(compute gpu.Compute) bool { return compute.UUID == h.Device }) && alone {
				part, measured = sample.Instances[seen.ID][gpu.FieldEngineActive]
			}
		}
		return part, measured
	}
	for pid := range sample.Processes {
		// A driver may book its MPS clients' work to their server, which is no process that we list.
		if h.Isolation == MPS && !slices.ContainsFunc(c.state.Processes, func(p gpu.Process) bool { return p.PID == pid }) {
			return 0, false
		}
	}
	for _, process := range h.processes {
		part += sample.Processes[process.PID]
	}
	return min(part, 1), sample.Processes != nil
}

// Condition sets a warning of the daemon's own, or with no message takes it back.
type Condition struct{ Code, Message string }

func (e Condition) apply(l *Ledger) {
	l.conditions = slices.DeleteFunc(l.conditions, func(w Warning) bool { return w.Code == e.Code })
	if e.Message != "" {
		l.conditions = append(l.conditions, Warning{e.Code, e.Message, -1})
	}
}
