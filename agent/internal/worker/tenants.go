package worker

import (
	"errors"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/internal/devnode"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

// admit makes the card's tenants those of the order. Each part does only what differs from last time.
func (w *Worker) admit(op ledger.Admit) ([]ledger.Admission, error) {
	admissions := make([]ledger.Admission, len(op.Tenants))
	capabilities := make([][]devnode.Capability, len(op.Tenants))
	if !w.majors.HasUVM() {
		w.majors = w.nodes.Majors()
	}
	for i, tenant := range op.Tenants {
		capabilities[i], admissions[i].Caveat = w.capabilitiesOf(tenant.Device)
		admissions[i].Nodes = w.majors.Nodes(w.state.Minor, capabilities[i])
	}
	err := w.syncMPS(op, admissions)
	if op.HandsOff {
		return admissions, err
	}
	gateErr := w.syncGates(op.Tenants, capabilities)
	for i, tenant := range op.Tenants {
		if admission := &admissions[i]; len(capabilities[i]) > 0 {
			admission.Caveat, admission.Gated = gateErr, gateErr == nil
		} else if tenant.Cgroup != "" && tenant.Isolation != ledger.Whole && tenant.Device == w.card.UUID {
			admission.DriverLimit, admission.Caveat = w.limitCgroup(tenant)
		}
	}
	return admissions, err
}

// seat is a compute instance in the driver's numbers. Its capabilities are kept until the card's instances change.
type seat struct{ minor, instance, compute int }

func (w *Worker) capabilitiesOf(device string) (_ []devnode.Capability, err error) {
	for _, instance := range w.state.Instances {
		if i := slices.IndexFunc(instance.Computes, func(c gpu.Compute) bool { return c.UUID == device }); i >= 0 {
			s := seat{w.state.Minor, instance.ID, instance.Computes[i].ID}
			if w.capabilities[s] == nil {
				w.capabilities[s], err = w.nodes.Capabilities(s.minor, s.instance, s.compute)
			}
			return w.capabilities[s], err
		}
	}
	return nil, nil
}

func (w *Worker) limitCgroup(tenant ledger.Tenant) (limited bool, err error) {
	err = w.device.LimitCgroup(tenant.Cgroup, tenant.MemoryMiB)
	if errors.Is(err, gpu.ErrNotSupported) {
		return false, nil
	}
	return err == nil, err
}
