package ledger

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// A card tries a failed step again by itself when its settings or a granted lease need it.
// The pause doubles each time. For a setting it gives up in the end, until a request, a reload or `resume` asks again.
const (
	firstCardRetry = 5 * time.Second
	longestRetry   = 5 * time.Minute
	maxCardRetries = 8
)

// trouble is the last failure of a kind of step. It turns away the requests that were
// waiting when it happened; a later request makes the card try again.
type trouble struct {
	obstacle
	seq     uint64
	count   int // failures in a row
	retryAt time.Time
	gaveUp  bool
}

// stepKey is what a card can fail a request at. Only admitting depends on the kind of share.
type stepKey struct {
	kind      opKind
	isolation Isolation
}

// nextTrouble returns the record of a failure that follows the previous one, which may be empty.
func (l *Ledger) nextTrouble(previous trouble, why obstacle, needed bool) trouble {
	l.troubledAt = l.seq
	pause := min(firstCardRetry<<min(previous.count, maxCardRetries), longestRetry)
	return trouble{
		obstacle: why, seq: l.seq, count: previous.count + 1,
		retryAt: l.now.Add(pause), gaveUp: !needed && previous.count >= maxCardRetries,
	}
}

func (t trouble) stops(w want) bool { return t.seq != 0 && t.seq >= w.since }

func (t trouble) mayRetry(now time.Time) bool { return !t.gaveUp && !now.Before(t.retryAt) }

func (t *trouble) retryNow() { t.retryAt, t.gaveUp = time.Time{}, false }

func (c *card) retryNow() {
	for kind, t := range c.troubles {
		t.retryNow()
		c.troubles[kind] = t
	}
}

// forgetFailures gives the card a new start, with waiting requests too. The operator may have mended it.
func (c *card) forgetFailures() {
	c.retryNow()
	clear(c.failures)
	for i := range c.Instances {
		c.Instances[i].stuck.retryNow()
	}
}

// checkEffect catches a step that the driver has answered with success, and has not carried out.
func checkEffect(op Op, after gpu.State) error {
	find := func(profileID, start int) int {
		return slices.IndexFunc(after.Instances, func(in gpu.Instance) bool { return in.ProfileID == profileID && in.Start == start })
	}
	done := true
	switch op := op.(type) {
	case SwitchMIG:
		if after.MIG != op.On && after.MIGPending == op.On {
			return gpu.ErrResetRequired
		}
		done = after.MIG == op.On
	case Build:
		i := find(op.ProfileID, op.Start)
		done = i >= 0 && len(after.Instances[i].Computes) >= op.total
	case Destroy:
		done = find(op.ProfileID, op.Start) < 0
	}
	if !done {
		return errors.New("the driver reported success and changed nothing")
	}
	return nil
}

func (l *Ledger) fail(c *card, op Op, err error) {
	why := obstacle{ReasonHardware, fmt.Sprintf("failed (%v)", err)}
	switch op := op.(type) {
	case SwitchMIG:
		c.probing = false
		why = explainSwitch(op.On, err)
	case Build:
		if errors.Is(err, gpu.ErrNotSupported) && !errors.Is(err, gpu.ErrNotCreated) && l.refuseUnsupported(c, op, err) {
			return
		}
	case Destroy:
		if in := findInstance(c.Instances, op.serial); in != nil {
			why = obstacle{ReasonCardInUse, fmt.Sprintf("cannot remove its instance at slice %d (%v)", op.Start, err)}
			in.stuck = l.nextTrouble(in.stuck, why, c.hasGrantedHold())
			l.replacePending(c)
		}
		return
	}
	l.noteFailure(c, stepKey{kind: op.kind()}, why)
	l.replacePending(c)
}

func (c *card) hasGrantedHold() bool {
	return slices.ContainsFunc(c.holds, func(h *hold) bool { return h.lease.granted })
}

func (l *Ledger) noteFailure(c *card, failed stepKey, why obstacle) {
	l.noteTrouble(c, failed, l.nextTrouble(c.troubles[failed.kind], why, c.hasGrantedHold()))
}

// noteTrouble records it twice. The warning goes as soon as nothing wants the step any more, and the requests must remember it past that.
func (l *Ledger) noteTrouble(c *card, failed stepKey, t trouble) {
	if c.troubles[failed.kind].text != t.text {
		l.notify("card_trouble", nil, fmt.Sprintf("GPU %d %s", c.facts.Index, t.text))
	}
	c.troubles[failed.kind] = t
	c.failures[failed] = t
	l.changed = true
}

// refuseUnsupported handles a compute profile that does not exist, which only a GPU instance can tell.
// Trying the other cards would turn MIG on for all of them to no end. It reports whether a request had asked for it.
func (l *Ledger) refuseUnsupported(c *card, op Build, err error) bool {
	for _, h := range slices.Clone(c.holds) {
		if h.card != nil && h.Instance == op.serial && !h.lease.granted && h.device() == "" {
			l.turnDown(h.lease.request, refuse(ReasonNeverFits, "GPU %d cannot make it: %v", c.facts.Index, err))
			return true
		}
	}
	return false
}

const drmAdvice = "unload nvidia_drm with `modprobe -r nvidia_drm`"

func explainSwitch(on bool, err error) obstacle {
	verb := onOff(on)
	switch {
	case errors.Is(err, gpu.ErrResetRequired):
		return obstacle{ReasonResetRequired, fmt.Sprintf(
			"needs a reset to turn MIG %s, which this host cannot do: the change is pending until you reboot", verb)}
	case errors.Is(err, gpu.ErrInUse):
		advice := "stop its processes, and monitoring agents such as DCGM (mig.stop_units has fracgpud do that)"
		if errors.Is(err, gpu.ErrDRMLoaded) {
			advice = drmAdvice + ", and " + advice
		}
		return obstacle{ReasonCardInUse, fmt.Sprintf("cannot turn MIG %s while it is in use by another client: %s", verb, advice)}
	}
	return obstacle{ReasonHardware, fmt.Sprintf("failed to turn MIG %s (%v)", verb, err)}
}
