package ledger

import (
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// attribute gives each process on the card to the hold that it belongs to, or counts it as a stray.
func (l *Ledger) attribute(c *card) {
	c.strays = nil
	for _, h := range c.holds {
		h.processes = nil
	}
	for _, process := range c.state.Processes {
		if h := c.holdOf(process); h != nil {
			h.processes = append(h.processes, process)
		} else {
			c.strays = append(c.strays, process)
		}
	}
}

func (c *card) holdOf(process gpu.Process) *hold {
	if i := slices.IndexFunc(c.holds, func(h *hold) bool {
		return h.lease.granted && h.device() == process.Device && h.lease.Owner.UID == process.UID
	}); i >= 0 {
		return c.holds[i]
	}
	return nil
}
