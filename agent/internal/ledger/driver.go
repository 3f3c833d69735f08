package ledger

import (
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// Driver says how the install of a vGPU's driver stands.
type Driver vgpu.Status

func (e Driver) apply(l *Ledger) {
	if e.State != l.driver.State && l.driver.State != "" && e.State != vgpu.NotManaged {
		l.notify("driver", nil, fmt.Sprintf("the vGPU's driver: %s %s", e.State, e.Detail))
	}
	l.driver = vgpu.Status(e)
}

// DriverProbe returns what NVML has said. A driver that is slow to show its cards is still a driver, and must not be installed over.
func (l *Ledger) DriverProbe() vgpu.Probe {
	unseen := slices.ContainsFunc(l.cards, func(c *card) bool { return c.present && c.seen == 0 }) || !l.hasCards()
	return vgpu.Probe{
		Answers:    l.host.DriverVersion != "" || l.host.Problem.Code == SlowDriver,
		Unlicensed: unseen || slices.ContainsFunc(l.cards, func(c *card) bool { return c.state.Unlicensed }),
	}
}

// SlowDriver is the code of the warning that NVML has not answered at all yet.
const SlowDriver = "driver_slow"

func (l *Ledger) hasCards() bool { return len(l.cards) > 0 && l.cards[0].present }

// awaitedCards describes the vGPUs that PCI shows while no driver does.
func (l *Ledger) awaitedCards() []CardView {
	var views []CardView
	for index, found := range l.driver.VGPUs {
		card := gpu.Card{Index: index, Model: found.Name, BusID: "0000" + found.Address, VGPU: true}
		card.Fraction, card.MemoryMiB = l.config.Driver.Fraction(found.Name)
		views = append(views, CardView{Card: card, Mode: l.config.ModeFor(card), Path: "vgpu", PathReason: "the device is a vGPU, and has no driver yet"})
	}
	return views
}

// hostProblem says why there are no cards, or fewer than there should be.
func (l *Ledger) hostProblem() Warning {
	switch l.driver.State {
	case vgpu.Installing:
		return Warning{"driver_installing", "the vGPU's driver is being installed: " + l.driver.Detail, -1}
	case vgpu.Failed:
		return Warning{"driver_failed", "the install of the vGPU's driver failed and will be tried again: " + l.driver.Detail, -1}
	case vgpu.Blocked, vgpu.RebootRequired:
		return Warning{"driver_" + string(l.driver.State), l.driver.Detail, -1}
	}
	return l.host.Problem
}
