package ledger

import (
	"fmt"
	"slices"
)

// Admit makes the card's tenants exactly these: it lets the new ones in and shuts the others out.
type Admit struct {
	Tenants []Tenant
}

// Tenant is a share whose device exists.
type Tenant struct {
	Lease     string
	Index     int // among the lease's shares
	UID       int
	Isolation Isolation
	Device    string
}

// Admission is how one tenant was let in.
type Admission struct {
	Err error
}

func (h *hold) tenant() Tenant {
	return Tenant{Lease: h.lease.ID, Index: h.index, UID: h.lease.Owner.UID, Isolation: h.Isolation, Device: h.device()}
}

// admitOp returns the Admit that the card needs, or nil.
func (l *Ledger) admitOp(c *card) Op {
	var admit Admit
	newcomer := false
	for _, h := range c.holds {
		if h.device() != "" {
			admit.Tenants = append(admit.Tenants, h.tenant())
			newcomer = newcomer || !h.admitted
		}
	}
	t, troubled := c.troubles[kindAdmit]
	unchanged := c.admitted != nil && slices.Equal(c.admitted.Tenants, admit.Tenants)
	if unchanged && ((!troubled && !newcomer) || l.now.Before(t.retryAt)) {
		return nil
	}
	return admit
}

func (l *Ledger) noteAdmissions(c *card, admit Admit, result Result) {
	c.admitted = &admit
	failure := result.Err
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
		if admission.Err == nil {
			h.admit(admission)
			continue
		}
		failure = admission.Err
		if !h.lease.granted {
			l.requestOf(h.lease).unplace()
		}
	}
	if failure == nil {
		delete(c.troubles, kindAdmit)
		return
	}
	l.noteTrouble(c, kindAdmit, trouble{
		obstacle{ReasonHardware, fmt.Sprintf("failed to prepare a share (%v)", failure)}, l.seq, l.now.Add(retryDelay),
	})
}

func (h *hold) admit(Admission) {
	h.admitted = true
	if device := h.device(); h.Device != device {
		h.Device, h.lease.dirty = device, true
	}
}
