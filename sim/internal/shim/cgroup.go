package shim

import (
	"os"

	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

func init() {
	register(map[string]function{
		"nvmlDeviceSetMemoryLimits_v1": {on: onCard, privileged: true, since: 615, answer: setMemoryLimits},
		"nvmlDeviceGetMemoryLimits_v1": {on: onCard, since: 615, answer: getMemoryLimits},
	})
}

type memoryLimits struct{ path, soft, hard uint64 }

func cgroupArgument(c *call) (memoryLimits, string, machine.Code) {
	limits := get[memoryLimits](c, 1)
	cgroup := c.stringAt(limits.path)
	if c.card.MIGEnabled {
		return limits, "", machine.NotSupported
	} else if _, err := os.Stat(cgroup); err != nil {
		return limits, "", machine.OperatingSystem
	} else if !c.CanLimit(cgroup) {
		return limits, "", machine.NotFound
	}
	return limits, cgroup, machine.Success
}

func setMemoryLimits(c *call) machine.Code {
	limits, cgroup, code := cgroupArgument(c)
	if code != machine.Success {
		return code
	} else if limits.soft > limits.hard || limits.hard > mebibytes(c.card.MemoryMiB) {
		return machine.InvalidArgument
	}
	// The driver refuses a limit below present use, and the first kernels with dmem drop it without a word.
	if limits.hard < mebibytes(c.card.CgroupUseMiB(cgroup)) {
		if c.Cgroups == machine.CgroupsDmem {
			return machine.Success
		}
		return machine.InvalidArgument
	}
	if c.card.CgroupLimits == nil {
		c.card.CgroupLimits = map[string]machine.CgroupLimit{}
	}
	c.card.CgroupLimits[cgroup] = machine.CgroupLimit{Soft: limits.soft, Hard: limits.hard}
	return machine.Success
}

func getMemoryLimits(c *call) machine.Code {
	limits, cgroup, code := cgroupArgument(c)
	limit, found := c.card.CgroupLimits[cgroup]
	if code != machine.Success {
		return code
	} else if !found {
		return machine.NotFound
	}
	return put(c, 1, limits.path, limit.Soft, limit.Hard, mebibytes(c.card.CgroupUseMiB(cgroup)))
}
