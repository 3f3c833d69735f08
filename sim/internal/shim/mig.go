package shim

import (
	"slices"

	"github.com/fracgpu/fracgpu/sim/internal/machine"
	"github.com/fracgpu/fracgpu/sim/internal/spec"
)

func init() {
	register(map[string]function{
		"nvmlDeviceGetMigMode": {on: onCard, answer: migMode},
		"nvmlDeviceSetMigMode": {on: onCard, privileged: true, answer: setMIGMode},

		"nvmlDeviceGetGpuInstanceProfileInfo":           {on: onCard, answer: profileV1},
		"nvmlDeviceGetGpuInstanceProfileInfoV":          {on: onCard, answer: profileV2},
		"nvmlDeviceGetGpuInstancePossiblePlacements_v2": {on: onCard, privileged: true, answer: placements},
		"nvmlDeviceGetGpuInstances":                     withProfile(listInstances),
		"nvmlDeviceCreateGpuInstance":                   withProfile(createAnywhere),
		"nvmlDeviceCreateGpuInstanceWithPlacement":      withProfile(createAtPlacement),
		"nvmlDeviceGetGpuInstanceById":                  {on: onCard, privileged: true, answer: instanceByID},
		"nvmlGpuInstanceGetInfo":                        {on: onInstance, answer: instanceInfo},
		"nvmlGpuInstanceDestroy":                        {on: onInstance, privileged: true, answer: func(c *call) machine.Code { return c.instance.Destroy() }},

		"nvmlGpuInstanceGetComputeInstanceProfileInfo":  withComputeProfile(func(c *call, p machine.ComputeProfile) machine.Code { return put(c, 3, computeInfoOf(p)) }),
		"nvmlGpuInstanceGetComputeInstanceProfileInfoV": withComputeProfile(computeProfileV2),
		"nvmlGpuInstanceGetComputeInstances":            withComputeProfile(listComputes),
		"nvmlGpuInstanceCreateComputeInstance":          withComputeProfile(createCompute),
		"nvmlGpuInstanceGetComputeInstanceById":         {on: onInstance, privileged: true, answer: computeByID},
		"nvmlComputeInstanceGetInfo_v2":                 {on: onCompute, answer: computeInfo},
		"nvmlComputeInstanceDestroy":                    {on: onCompute, privileged: true, answer: func(c *call) machine.Code { return c.compute.Destroy() }},

		"nvmlDeviceGetMaxMigDeviceCount":               cardNumber(maxMIGDevices),
		"nvmlDeviceGetMigDeviceHandleByIndex":          {on: onCard, answer: migDeviceByIndex},
		"nvmlDeviceIsMigDeviceHandle":                  {on: onDevice, answer: func(c *call) machine.Code { return c.putFlag(1, c.compute != nil) }},
		"nvmlDeviceGetGpuInstanceId":                   {on: onMIGDevice, answer: func(c *call) machine.Code { return c.putNumber(1, c.instance.ID) }},
		"nvmlDeviceGetComputeInstanceId":               {on: onMIGDevice, answer: func(c *call) machine.Code { return c.putNumber(1, c.compute.ID) }},
		"nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {on: onMIGDevice, answer: func(c *call) machine.Code { return put(c, 1, cardHandle(c.card)) }},
		"nvmlDeviceGetAttributes_v2":                   {on: onMIGDevice, answer: attributes},
	})
}

func migMode(c *call) machine.Code {
	if len(c.card.MIG) == 0 {
		return machine.NotSupported
	}
	c.putFlag(1, c.card.MIGEnabled)
	return c.putFlag(2, c.card.MIGPending)
}

func setMIGMode(c *call) machine.Code {
	if c.number(1) > 1 || c.args[2] == 0 {
		return machine.InvalidArgument
	}
	result, activation := c.card.SetMIG(c.number(1) == 1, c.resetThroughSysfs)
	put(c, 2, activation)
	return result
}

// engines are the counts of copy engines, decoders, encoders, JPEG and OFA units, which the simulator does not model.
type engines [5]uint32

type profileFigures struct {
	id, _, slices, max, sms uint32
	_                       engines
}

func profileOfEnum(c *call) (spec.Profile, profileFigures, machine.Code) {
	const enums = 18
	i := slices.IndexFunc(c.card.MIG, func(p spec.Profile) bool { return p.Enum == c.number(1) })
	switch {
	case i < 0 && c.number(1) >= enums:
		return spec.Profile{}, profileFigures{}, machine.InvalidArgument
	case i < 0 || (c.card.Faults.HiddenProfiles && !c.card.MIGEnabled):
		return spec.Profile{}, profileFigures{}, machine.NotSupported
	}
	p := c.card.MIG[i]
	return p, profileFigures{id: uint32(p.ID), slices: uint32(p.Name.Slices), max: uint32(p.Max), sms: uint32(p.SMs)}, machine.Success
}

func profileV1(c *call) machine.Code {
	profile, figures, code := profileOfEnum(c)
	if code != machine.Success {
		return code
	}
	return put(c, 2, struct {
		profileFigures
		memoryMiB uint64
	}{figures, uint64(profile.MemoryMiB)})
}

// profileV2 is the call that gives names. Unlike the plain one, nvml.h has it answer only with MIG on.
func profileV2(c *call) machine.Code {
	profile, figures, code := profileOfEnum(c)
	word, version := c.versionOf(2)
	switch {
	case code != machine.Success:
		return code
	case version != 2:
		return machine.InvalidArgument
	case !c.card.MIGEnabled:
		return machine.NotSupported
	}
	return put(c, 2, struct {
		version uint32
		profileFigures
		memoryMiB uint64
		name      [96]byte
	}{word, figures, uint64(profile.MemoryMiB), migName(profile.Name.String())})
}

func migName(profile string) (name [96]byte) {
	copy(name[:len(name)-1], "MIG "+profile)
	return name
}

type placement struct{ start, size uint32 }

func placements(c *call) machine.Code {
	profile, known := c.card.ProfileByID(c.number(1))
	if !known {
		return machine.NotSupported
	}
	var all []placement
	for _, start := range profile.Starts {
		all = append(all, placement{uint32(start), uint32(profile.Size)})
	}
	return putList(c, 2, all)
}

// withProfile is a call that needs MIG on and names a profile by its id.
func withProfile(answer func(*call, spec.Profile) machine.Code) function {
	return function{on: onCard, privileged: true, answer: func(c *call) machine.Code {
		profile, known := c.card.ProfileByID(c.number(1))
		switch {
		case !c.card.MIGEnabled:
			return machine.NotSupported
		case !known:
			return machine.InvalidArgument
		}
		return answer(c, profile)
	}}
}

func listInstances(c *call, profile spec.Profile) machine.Code {
	var handles []uint64
	for _, in := range c.card.Instances {
		if in.Profile.ID == profile.ID {
			handles = append(handles, instanceHandle(in))
		}
	}
	return putList(c, 2, handles)
}

func create(c *call, profile spec.Profile, start, size, handleArg int) machine.Code {
	in, code := c.card.CreateInstance(profile, start, size)
	if code != machine.Success {
		return code
	}
	return put(c, handleArg, instanceHandle(in))
}

func createAnywhere(c *call, profile spec.Profile) machine.Code {
	start := c.card.DriverChoice(profile)
	if start < 0 {
		return machine.InsufficientResources
	}
	return create(c, profile, start, profile.Size, 2)
}

func createAtPlacement(c *call, profile spec.Profile) machine.Code {
	at := get[placement](c, 2)
	return create(c, profile, int(at.start), int(at.size), 3)
}

func instanceByID(c *call) machine.Code {
	if i := slices.IndexFunc(c.card.Instances, func(in *machine.Instance) bool { return in.ID == c.number(1) }); i >= 0 {
		return put(c, 2, instanceHandle(c.card.Instances[i]))
	}
	return machine.NotFound
}

func instanceInfo(c *call) machine.Code {
	in := c.instance
	return put(c, 1, struct {
		device        uint64
		id, profileID uint32
		placement
	}{cardHandle(c.card), uint32(in.ID), uint32(in.Profile.ID), placement{uint32(in.Start), uint32(in.Profile.Size)}})
}

func withComputeProfile(answer func(*call, machine.ComputeProfile) machine.Code) function {
	return function{on: onInstance, privileged: true, answer: func(c *call) machine.Code {
		profile, code := c.instance.ComputeProfile(c.number(1))
		if code != machine.Success {
			return code
		}
		return answer(c, profile)
	}}
}

type computeFigures struct {
	id, slices, max, sms uint32
	_                    engines
}

func computeInfoOf(p machine.ComputeProfile) computeFigures {
	return computeFigures{id: uint32(p.ID), slices: uint32(p.Slices), max: uint32(p.Max), sms: uint32(p.SMs)}
}

func computeProfileV2(c *call, profile machine.ComputeProfile) machine.Code {
	word, version := c.versionOf(3)
	if version != 2 {
		return machine.InvalidArgument
	}
	return put(c, 3, struct {
		version uint32
		computeFigures
		name [96]byte
	}{word, computeInfoOf(profile), migName(c.instance.Profile.Name.WithCompute(profile.Slices).String())})
}

func listComputes(c *call, profile machine.ComputeProfile) machine.Code {
	var handles []uint64
	for _, compute := range c.instance.Computes {
		if compute.Profile.ID == profile.ID {
			handles = append(handles, computeHandle(compute))
		}
	}
	return putList(c, 2, handles)
}

func createCompute(c *call, profile machine.ComputeProfile) machine.Code {
	compute, code := c.instance.CreateCompute(profile)
	if code != machine.Success {
		return code
	}
	return put(c, 2, computeHandle(compute))
}

func computeByID(c *call) machine.Code {
	if i := slices.IndexFunc(c.instance.Computes, func(compute *machine.Compute) bool { return compute.ID == c.number(1) }); i >= 0 {
		return put(c, 2, computeHandle(c.instance.Computes[i]))
	}
	return machine.NotFound
}

func computeInfo(c *call) machine.Code {
	profile := c.compute.Profile
	return put(c, 1, struct {
		device, instance uint64
		id, profileID    uint32
		placement
	}{
		cardHandle(c.card), instanceHandle(c.instance), uint32(c.compute.ID), uint32(profile.ID),
		placement{uint32(c.compute.ID * profile.Slices), uint32(profile.Slices)},
	})
}

func maxMIGDevices(card *machine.Card) int {
	most := 0
	for _, profile := range card.MIG {
		most = max(most, profile.Name.Slices*profile.Max)
	}
	return most
}

func migDeviceByIndex(c *call) machine.Code {
	switch computes := c.card.Computes(); {
	case len(c.card.MIG) == 0:
		return machine.NotSupported
	case c.number(1) >= maxMIGDevices(c.card):
		return machine.InvalidArgument
	case c.number(1) >= len(computes):
		return machine.NotFound
	default:
		return put(c, 2, migDeviceHandle(computes[c.number(1)]))
	}
}

func attributes(c *call) machine.Code {
	return put(c, 1, struct {
		sms                           uint32
		_                             engines
		instanceSlices, computeSlices uint32
		memoryMiB                     uint64
	}{
		sms: uint32(c.compute.Profile.SMs), instanceSlices: uint32(c.instance.Profile.Name.Slices),
		computeSlices: uint32(c.compute.Profile.Slices), memoryMiB: uint64(c.instance.Profile.MemoryMiB),
	})
}
