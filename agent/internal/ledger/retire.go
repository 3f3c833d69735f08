package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/agent/internal/config"
)

// Retire puts the cards back as they were found, for the removal of fracgpu. A lease with running work keeps what it has.
type Retire struct{}

func (Retire) apply(l *Ledger) {
	settings := *l.config
	settings.Mode, settings.GPUs, settings.MIG, settings.Policy.Unleased = config.ModeAuto, nil, config.MIG{}, config.AllowUnleased
	settings.MIG.StopUnits = l.config.MIG.StopUnits
	Configured{Config: &settings}.apply(l)
	for _, c := range l.cards {
		c.retiring = true
	}
	for _, le := range l.leases {
		if le.granted && !le.ending() && !le.busy() && len(le.family) == 0 && !l.unseen(le) {
			l.end(le, Released, "released, as fracgpu is being removed")
		}
	}
}

// AtRest reports whether nothing is ending, and no card is being changed.
func (l *Ledger) AtRest() bool {
	return !slices.ContainsFunc(l.leases, (*lease).ending) &&
		!slices.ContainsFunc(l.cards, func(c *card) bool { return c.running != nil && c.running.op.kind() != kindLook })
}
