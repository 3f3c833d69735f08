package ledger

import (
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/card"
	"github.com/fracgpu/fracgpu/agent/internal/explain"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// Driver says how the install of a vGPU's driver stands.
type Driver vgpu.Status

func (driver Driver) apply(l *Ledger) {
	if driver.State != l.driver.State && l.driver.State != "" && driver.State != vgpu.NotManaged {
		l.emit(hostEvent(record.EventDriver, fmt.Sprintf("the vGPU's driver: %s %s", driver.State, driver.Detail)))
	}
	l.driver = vgpu.Status(driver)
}

// DriverProbe returns what NVML has said. A driver that is slow to show its cards is still a driver, and must not be installed over.
func (l *Ledger) DriverProbe() vgpu.Probe {
	mayLackLicence := func(c *card.Card) bool { return c.State.Unlicensed || (c.Present && !c.IsPolled()) }
	return vgpu.Probe{
		Answers:    l.host.DriverVersion != "" || l.host.Problem.Code == explain.DriverSlow,
		Unlicensed: !l.hasCards() || slices.ContainsFunc(l.cards, mayLackLicence),
	}
}

// cardsWithoutDriver describes the vGPUs that PCI shows while no driver does.
func (l *Ledger) cardsWithoutDriver() []CardView {
	var views []CardView
	for index, found := range l.driver.VGPUs {
		facts := gpu.Card{Index: index, Model: found.Name, BusID: "0000" + found.Address, VGPU: true}
		facts.Fraction, facts.MemoryMiB = l.config.Driver.Fraction(found.Name)
		views = append(views, CardView{Card: facts, Mode: l.config.ModeFor(facts), Path: "vgpu", PathReason: "the device is a vGPU, and has no driver yet"})
	}
	return views
}

// hostProblem says why there are no cards, or fewer than there should be.
func (l *Ledger) hostProblem() explain.Warning {
	switch l.driver.State {
	case vgpu.Installing:
		return explain.HostWarning(explain.DriverInstalling, "the vGPU's driver is being installed: "+l.driver.Detail)
	case vgpu.Failed:
		return explain.HostWarning(explain.DriverFailed, "the install of the vGPU's driver failed and will be tried again: "+l.driver.Detail)
	case vgpu.Blocked:
		return explain.HostWarning(explain.DriverBlocked, l.driver.Detail)
	case vgpu.RebootRequired:
		return explain.HostWarning(explain.DriverRebootRequired, l.driver.Detail)
	default:
		return l.host.Problem
	}
}
