package shim

import "github.com/fracgpu/fracgpu/sim/internal/machine"

func init() {
	register(map[string]function{"nvmlDeviceGetGridLicensableFeatures_v4": {on: onCard, answer: licence}})
}

func virtualizationMode(card *machine.Card) int {
	const none, vgpu = 0, 2
	if card.VGPU {
		return vgpu
	}
	return none
}

func licence(c *call) machine.Code {
	type feature struct {
		code, state uint32
		_           [256]byte // its licence and product names
		enabled     uint32
		_           [4]uint32 // its expiry
	}
	var answer struct {
		supported, count uint32
		features         [3]feature
	}
	if c.card.VGPU {
		answer.supported, answer.count, answer.features[0] = 1, 1, feature{code: 2, enabled: 1}
		if c.Licensed {
			answer.features[0].state = 1
		}
	}
	return put(c, 1, answer)
}
