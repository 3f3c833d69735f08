package shim

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

func init() {
	register(map[string]function{
		"nvmlInit_v2": session(1), "nvmlInitWithFlags": session(1), "nvmlShutdown": session(-1),
		"nvmlSystemGetDriverVersion":       {answer: func(c *call) machine.Code { return c.putString(0, c.Driver) }},
		"nvmlSystemGetNVMLVersion":         {answer: func(c *call) machine.Code { return c.putString(0, fmt.Sprint(c.CUDAVersion()/1000, ".", c.Driver)) }},
		"nvmlDeviceGetCount_v2":            {answer: func(c *call) machine.Code { return c.putNumber(0, len(c.reachable())) }},
		"nvmlDeviceGetHandleByIndex_v2":    {answer: handleByIndex},
		"nvmlDeviceGetHandleByUUID":        {answer: handleByUUID},
		"nvmlDeviceGetHandleByPciBusId":    {answer: handleByBusID},
		"nvmlDeviceGetHandleByPciBusId_v2": {answer: handleByBusID},

		"nvmlDeviceGetName":                  {on: onDevice, answer: func(c *call) machine.Code { return c.putString(1, c.device().Name()) }},
		"nvmlDeviceGetUUID":                  {on: onDevice, answer: func(c *call) machine.Code { return c.putString(1, c.device().UUID()) }},
		"nvmlDeviceGetIndex":                 {on: onCard, answer: func(c *call) machine.Code { return c.putNumber(1, slices.Index(c.reachable(), c.card)) }},
		"nvmlDeviceGetMinorNumber":           cardNumber(func(card *machine.Card) int { return card.Minor }),
		"nvmlDeviceGetArchitecture":          cardNumber(func(card *machine.Card) int { return int(card.Architecture) }),
		"nvmlDeviceGetNumGpuCores":           {on: onCard, answer: cores},
		"nvmlDeviceGetVirtualizationMode":    cardNumber(virtualizationMode),
		"nvmlDeviceGetDisplayActive":         {on: onCard, answer: func(c *call) machine.Code { return c.putFlag(1, c.card.Faults.Display) }},
		"nvmlDeviceGetCudaComputeCapability": {on: onCard, answer: computeCapability},
		"nvmlDeviceGetPciInfo_v3":            {on: onCard, answer: func(c *call) machine.Code { return put(c, 1, pciOf(c.card, c.card.BusID())) }},
		"nvmlDeviceGetMemoryInfo":            {on: onDevice, answer: memoryV1},
		"nvmlDeviceGetMemoryInfo_v2":         {on: onDevice, answer: memoryV2},
		"nvmlDeviceGetComputeMode":           {on: onDevice, answer: func(c *call) machine.Code { return c.putNumber(1, int(c.card.ComputeMode)) }},
		"nvmlDeviceGetGpuFabricInfo":         {on: onCard, answer: fabricInfo},
		"nvmlDeviceSetComputeMode":           {on: onDevice, privileged: true, answer: setComputeMode},

		"nvmlDeviceGetNvLinkState":            {on: onCard, answer: linkState},
		"nvmlDeviceGetNvLinkRemotePciInfo_v2": {on: onCard, answer: linkRemote},
	})
	for kind, listed := range map[string]func(*machine.Context) bool{
		"Compute":    func(c *machine.Context) bool { return !c.MPSClient && !c.Graphics && !c.Remnant },
		"MPSCompute": func(c *machine.Context) bool { return c.MPSClient },
		"Graphics":   func(c *machine.Context) bool { return c.Graphics || c.AlsoDraws },
	} {
		name := "nvmlDeviceGet" + kind + "RunningProcesses"
		register(map[string]function{name: processList(listed, putFirstRecords), name + "_v3": processList(listed, putRecords)})
	}
}

func cardNumber(value func(*machine.Card) int) function {
	return function{on: onCard, answer: func(c *call) machine.Code { return c.putNumber(1, value(c.card)) }}
}

// session counts who has NVML open, since any of them keeps a card from being reset.
func session(change int) function {
	return function{answer: func(c *call) machine.Code {
		c.Clients[c.pid] += change
		return machine.Success
	}}
}

func putCardHandle(c *call, card *machine.Card) machine.Code {
	if card.Faults.Lost {
		return machine.Lost
	}
	return put(c, 1, cardHandle(card))
}

func handleByIndex(c *call) machine.Code {
	cards := c.reachable()
	if c.number(0) >= len(cards) {
		return machine.InvalidArgument
	}
	return putCardHandle(c, cards[c.number(0)])
}

// handleByBusID takes the domain with any number of digits.
func handleByBusID(c *call) machine.Code {
	var domain, bus, device int
	if _, err := fmt.Sscanf(c.stringAt(c.args[0]), "%x:%x:%x", &domain, &bus, &device); err != nil {
		return machine.InvalidArgument
	}
	for _, card := range c.Listed() {
		if domain == 0 && bus == card.Bus() && device == 0 {
			return putCardHandle(c, card)
		}
	}
	return machine.NotFound
}

func handleByUUID(c *call) machine.Code {
	uuid := c.stringAt(c.args[0])
	for _, card := range c.Listed() {
		if card.UUID == uuid {
			return putCardHandle(c, card)
		}
		for _, compute := range card.Computes() {
			if compute.UUID == uuid {
				return put(c, 1, migDeviceHandle(compute))
			}
		}
	}
	return machine.NotFound
}

func computeCapability(c *call) machine.Code {
	major, minor := c.card.Architecture.ComputeCapability()
	c.putNumber(1, major)
	return c.putNumber(2, minor)
}

type pciInfo struct {
	legacyBusID                      [16]byte
	_, bus, _, deviceID, subsystemID uint32
	busID                            [32]byte
}

func pciOf(card *machine.Card, busID string) pciInfo {
	info := pciInfo{deviceID: uint32(card.PCIDevice)<<16 | 0x10de, subsystemID: uint32(card.PCISubsystem)<<16 | 0x10de}
	_, _ = fmt.Sscanf(busID, "00000000:%x:", &info.bus)
	copy(info.legacyBusID[:], strings.TrimPrefix(busID, "0000"))
	copy(info.busID[:], busID)
	return info
}

func memoryV1(c *call) machine.Code {
	if c.card.UnifiedMemory {
		return machine.NotSupported
	}
	total, reserved, used := c.device().Memory()
	used += c.device().ManagedMiB()
	return put(c, 1, mebibytes(total), mebibytes(total-reserved-used), mebibytes(reserved+used))
}

func memoryV2(c *call) machine.Code {
	if c.card.UnifiedMemory {
		return machine.NotSupported
	}
	word, version := c.versionOf(1)
	if version != 2 {
		return machine.VersionMismatch
	}
	total, reserved, used := c.device().Memory()
	used += c.device().ManagedMiB()
	return put(c, 1, uint64(word), mebibytes(total), mebibytes(reserved), mebibytes(total-reserved-used), mebibytes(used))
}

func setComputeMode(c *call) machine.Code {
	mode := machine.ComputeMode(c.number(1))
	if machine.ComputeModes[mode] == "" || c.card.MIGEnabled {
		return machine.NotSupported
	}
	c.card.ComputeMode = mode
	return machine.Success
}

func fabricInfo(c *call) machine.Code {
	if c.card.Architecture < spec.Hopper {
		return machine.NotSupported
	}
	return put(c, 1, struct {
		_     [16]byte  // the cluster's UUID
		_     [2]uint32 // the status, which stays at success, and the clique
		state machine.FabricState
	}{state: c.card.Fabric()})
}

func checkLink(c *call) machine.Code {
	const links = 4
	switch {
	case c.card.NVLink == "":
		return machine.NotSupported
	case c.number(1) >= links:
		return machine.InvalidArgument
	}
	return machine.Success
}

func linkState(c *call) machine.Code {
	if code := checkLink(c); code != machine.Success {
		return code
	}
	return c.putFlag(2, c.card.LinkPeer() != "")
}

func linkRemote(c *call) machine.Code {
	if code := checkLink(c); code != machine.Success {
		return code
	}
	if c.card.LinkPeer() == "" {
		return machine.NotSupported
	}
	return put(c, 2, pciOf(c.card, c.card.LinkPeer()))
}

type processInfo struct {
	pid               uint32
	memory            uint64
	instance, compute uint32
}

func processList(listed func(*machine.Context) bool, answer func(*call, []processInfo) machine.Code) function {
	return function{on: onDevice, answer: func(c *call) machine.Code {
		if c.card.MIGEnabled && c.compute == nil && !c.root && !c.tryInCaller(opAccess, c.MonitorNode()) {
			return machine.NoPermission
		}
		var processes []processInfo
		for _, context := range c.card.Contexts {
			if !listed(context) || (c.compute != nil && context.Compute != c.compute) {
				continue
			}
			info := processInfo{uint32(context.Process.PID), mebibytes(context.MemoryMiB), math.MaxUint32, math.MaxUint32}
			if c.card.Faults.HidesProcessMemory {
				info.memory = math.MaxUint64
			}
			if context.Compute != nil {
				info.instance, info.compute = uint32(context.Compute.Instance.ID), uint32(context.Compute.ID)
			}
			processes = append(processes, info)
		}
		return answer(c, processes)
	}}
}

func putRecords(c *call, processes []processInfo) machine.Code {
	if hasWideRecords(c.Driver) {
		return putSized(c, 1, 2, widen(processes))
	}
	return putSized(c, 1, 2, processes)
}

// putFirstRecords answers the calls without a version, whose records end after the memory.
func putFirstRecords(c *call, processes []processInfo) machine.Code {
	var records [][2]uint64
	for _, process := range processes {
		records = append(records, [2]uint64{uint64(process.pid), process.memory})
	}
	return putSized(c, 1, 2, records)
}

// wideProcessInfo is what drivers 535.43 to 535.86 write, whatever size the caller's records have.
type wideProcessInfo struct {
	processInfo
	_ uint64 // protected memory
}

func widen(processes []processInfo) []wideProcessInfo {
	wide := make([]wideProcessInfo, len(processes))
	for i, process := range processes {
		wide[i].processInfo = process
	}
	return wide
}

func hasWideRecords(version string) bool {
	var minor int
	_, err := fmt.Sscanf(version, "535.%d", &minor)
	return err == nil && minor >= 43 && minor <= 86
}

func cores(c *call) machine.Code {
	if c.card.Cores == 0 {
		return machine.NotSupported
	}
	return c.putNumber(1, c.card.Cores)
}
