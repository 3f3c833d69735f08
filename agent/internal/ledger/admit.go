package ledger

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Admit makes the card's tenants exactly these: it lets the new ones in and shuts the others out.
// It also starts, restarts and stops MPS as they need.
type Admit struct {
	Tenants     []Tenant
	StandingMPS bool // MPS runs on the card even with no tenant
	PrivateShm  bool
	HandsOff    bool
}

// Tenant is a share whose device exists.
type Tenant struct {
	Lease          string
	Index          int // among the lease's shares
	UID            int
	Isolation      Isolation
	Device         string
	MemoryMiB      int
	OverheadMiB    int
	Guaranteed     bool // the driver should never evict its memory
	ComputePercent int
	Cgroup         string
}

// Admission is how one tenant was let in.
type Admission struct {
	Err         error // it was not
	Caveat      error // it was, but with less protection than it should have
	Env         map[string]string
	Nodes       []gpu.Node
	Gated       bool
	DriverLimit bool
}

func (h *hold) tenant() Tenant {
	tenant := Tenant{Lease: h.lease.ID, Index: h.index, UID: h.lease.Owner.UID, Isolation: h.Isolation, Device: h.device()}
	if h.soft() {
		tenant.MemoryMiB, tenant.ComputePercent, tenant.Cgroup = h.MemoryMiB, h.ComputePercent, h.lease.Holder.Cgroup
		tenant.OverheadMiB = h.OverheadMiB
		// The guarantee is taken back as the lease ends, while its cgroup is still there.
		tenant.Guaranteed = tenant.Cgroup != "" && !h.lease.ending() && !h.card.config.Timeslice.Oversubscribe
	}
	return tenant
}

// admitOp returns the Admit that the card needs, or nil.
func (l *Ledger) admitOp(c *card) Op {
	admit := Admit{HandsOff: c.config.HandsOff, PrivateShm: c.config.MPS.PrivateShm}
	admit.StandingMPS = c.mode == config.ModeMPS && !c.Drained && c.reset == nil && !c.state.MIG && c.lacksMPS() == nil
	outstanding := c.mpsProblem() != "" || c.state.NeedsAdmit
	for _, h := range c.holds {
		admit.StandingMPS = admit.StandingMPS && h.Isolation == MPS && h.Instance == 0
		if h.device() != "" {
			admit.Tenants = append(admit.Tenants, h.tenant())
			outstanding = outstanding || !h.admitted
		}
	}
	t, troubled := c.troubles[kindAdmit]
	if last := c.admitted; last != nil && last.HandsOff == admit.HandsOff && last.StandingMPS == admit.StandingMPS &&
		slices.Equal(last.Tenants, admit.Tenants) && ((!troubled && !outstanding) || !t.mayRetry(l.now)) {
		return nil
	}
	return admit
}

func (c *card) mpsProblem() string {
	for _, device := range slices.Sorted(maps.Keys(c.state.MPS)) {
		if problem := c.state.MPS[device].Problem; problem != "" {
			return problem
		}
	}
	return ""
}

// noteMPS tells the holders when their MPS has failed, and when it is back.
func (l *Ledger) noteMPS(c *card, before map[string]gpu.MPS) {
	for _, h := range c.holds {
		was, is := before[h.Device].Problem, c.state.MPS[h.Device].Problem
		switch {
		case h.Isolation != MPS || !h.lease.granted:
		case was == "" && is != "":
			h.lease.note = fmt.Sprintf("MPS on GPU %d %s, and its clients have lost their work", c.facts.Index, is)
			l.notify("mps_failed", h.lease, h.lease.note)
		case was != "" && is == "":
			l.notify("mps_restored", h.lease, fmt.Sprintf("MPS on GPU %d is back; start your processes again", c.facts.Index))
		}
	}
}

func (l *Ledger) noteAdmissions(c *card, admit Admit, result Result) {
	c.admitted, c.caveat = &admit, ""
	c.state.NeedsAdmit = false
	failure, failed := result.Err, MPS // only MPS fails as a whole
	for _, h := range slices.Clone(c.holds) {
		if h.card == nil {
			continue
		}
		i := slices.Index(admit.Tenants, h.tenant())
		if i < 0 {
			continue
		}
		admission := Admission{Err: result.Err}
		if i < len(result.Admissions) {
			admission = result.Admissions[i]
		}
		if admission.Caveat != nil {
			c.caveat = fmt.Sprintf("protects a share less than it should (%v)", admission.Caveat)
		}
		if admission.Err == nil {
			h.admit(admission)
			continue
		}
		failure, failed = admission.Err, h.Isolation
		if !h.lease.granted {
			l.unplace(h.lease.request)
		}
	}
	if problem := c.mpsProblem(); failure == nil && problem != "" {
		failure = fmt.Errorf("MPS %s", problem) // a restart that does not last must not be tried in a tight loop
	}
	if failure == nil {
		delete(c.troubles, kindAdmit)
		return
	}
	l.noteFailure(c, stepKey{kindAdmit, failed}, obstacle{ReasonHardware, fmt.Sprintf("failed to prepare a share (%v)", failure)})
}

func (h *hold) admit(admission Admission) {
	grant := h.Grant
	grant.Device, grant.Env, grant.Nodes, grant.Gated = h.device(), admission.Env, admission.Nodes, admission.Gated
	switch {
	case admission.DriverLimit:
		grant.EnforcedBy = ByDriver
	case h.Isolation == MPS:
		grant.EnforcedBy = ByMPS
	case h.Isolation == Timeslice:
		grant.EnforcedBy = ByWatchdog
	}
	if h.admitted = true; !reflect.DeepEqual(grant, h.Grant) {
		h.Grant, h.lease.dirty, h.lease.published = grant, true, false
	}
}
