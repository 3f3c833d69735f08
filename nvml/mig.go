package nvml

import (
	"fmt"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/share"
)

// Profile enums run from 0 until the driver answers INVALID_ARGUMENT. This bound only stops a driver that never does.
const maxProfileEnum = 256

// Place names a compute instance by the driver's ids.
type Place struct{ Instance, Compute int }

// MIGMode returns the mode now, and the mode after the next reset.
func (d *Device) MIGMode() (current, pending bool, err error) {
	now, next, result := d.handle.GetMigMode()
	return now == gonvml.DEVICE_MIG_ENABLE, next == gonvml.DEVICE_MIG_ENABLE, check("reading the MIG mode", result)
}

// SetMIGMode switches the mode. After ErrInUse or ErrResetRequired the mode is pending.
func (d *Device) SetMIGMode(on bool) error {
	mode := gonvml.DEVICE_MIG_DISABLE
	if on {
		mode = gonvml.DEVICE_MIG_ENABLE
	}
	activation, result := d.handle.SetMigMode(mode)
	if result == gonvml.SUCCESS {
		result = activation
	}
	return check("setting the MIG mode", result)
}

// Profiles reads what the card can make. Old drivers list nothing while MIG is off.
func (d *Device) Profiles(cardMemoryMiB int) (Profiles, error) {
	var profiles Profiles
	for enum := range maxProfileEnum {
		info, result := d.handle.GetGpuInstanceProfileInfo(enum)
		if result == gonvml.ERROR_INVALID_ARGUMENT {
			break
		} else if lacks(result) {
			continue
		} else if err := check("reading a MIG profile", result); err != nil {
			return nil, err
		}
		placements, result := d.handle.GetGpuInstancePossiblePlacements(&info)
		if err := optional("reading a MIG profile's placements", result); err != nil {
			return nil, err
		}
		name, named := d.profileName(enum, info, cardMemoryMiB)
		if !named || len(placements) == 0 || info.InstanceCount == 0 {
			continue
		}
		profile := Profile{
			Name: name, Enum: enum, ID: int(info.Id), MemoryMiB: int(info.MemorySizeMB), SMs: int(info.MultiprocessorCount),
			Max: int(info.InstanceCount), Size: int(placements[0].Size),
		}
		for _, placement := range placements {
			profile.Starts = append(profile.Starts, int(placement.Start))
		}
		profiles = append(profiles, profile)
	}
	return profiles, nil
}

// profileName takes the driver's name, which it gives only while MIG is on, and otherwise works it out.
func (d *Device) profileName(enum int, info gonvml.GpuInstanceProfileInfo, cardMemoryMiB int) (share.Profile, bool) {
	if d.library.has("nvmlDeviceGetGpuInstanceProfileInfoV") {
		if named, result := d.handle.GetGpuInstanceProfileInfoV(enum).V2(); result == gonvml.SUCCESS {
			if name, err := share.ParseProfile(text(named.Name[:])); err == nil {
				return name, true
			}
		}
	}
	derived, err := nvlib.New(d.library.nvml).NewMigProfile(enum, gonvml.COMPUTE_INSTANCE_PROFILE_1_SLICE,
		gonvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, info.MemorySizeMB, uint64(cardMemoryMiB)<<20)
	if err != nil {
		return share.Profile{}, false
	}
	name, err := share.ParseProfile(derived.String())
	return name.Instance(), err == nil
}

func profileInfo(profile Profile) *gonvml.GpuInstanceProfileInfo {
	return &gonvml.GpuInstanceProfileInfo{Id: uint32(profile.ID), InstanceCount: uint32(profile.Max)}
}

// Instances lists the GPU instances of one profile.
func (d *Device) Instances(profile Profile) ([]Instance, error) {
	handles, result := d.handle.GetGpuInstances(profileInfo(profile))
	if err := check("listing GPU instances", result); err != nil {
		return nil, err
	}
	instances := make([]Instance, len(handles))
	for i, handle := range handles {
		info, result := handle.GetInfo()
		if err := check("reading a GPU instance", result); err != nil {
			return nil, err
		}
		instances[i] = Instance{handle: handle, ID: int(info.Id), Start: int(info.Placement.Start)}
	}
	return instances, nil
}

// CreateInstance makes an empty GPU instance at start.
func (d *Device) CreateInstance(profile Profile, start int) (Instance, error) {
	handle, result := d.handle.CreateGpuInstanceWithPlacement(profileInfo(profile),
		&gonvml.GpuInstancePlacement{Start: uint32(start), Size: uint32(profile.Size)})
	if err := check(fmt.Sprintf("creating %s at slice %d", profile.Name, start), result); err != nil {
		return Instance{}, fmt.Errorf("%w; %w", err, ErrNotCreated)
	}
	info, result := handle.GetInfo()
	return Instance{handle: handle, ID: int(info.Id), Start: start}, check("reading the new GPU instance", result)
}

// ComputeUUIDs returns the UUID of every compute instance. The walk has taken ten seconds under load.
func (d *Device) ComputeUUIDs() (map[Place]string, error) {
	handles, err := d.migHandles()
	if err != nil {
		return nil, err
	}
	uuids := map[Place]string{}
	for place, handle := range handles {
		uuid, result := handle.GetUUID()
		if err := check("reading a MIG device's UUID", result); err != nil {
			return nil, err
		}
		uuids[place] = uuid
	}
	return uuids, nil
}

func (d *Device) migHandles() (map[Place]gonvml.Device, error) {
	count, result := d.handle.GetMaxMigDeviceCount()
	if err := check("counting MIG devices", result); err != nil {
		return nil, err
	}
	handles := map[Place]gonvml.Device{}
	for index := range count {
		handle, result := d.handle.GetMigDeviceHandleByIndex(index)
		if result == gonvml.ERROR_NOT_FOUND {
			continue
		}
		var place Place
		if result == gonvml.SUCCESS {
			place.Instance, result = handle.GetGpuInstanceId()
		}
		if result == gonvml.SUCCESS {
			place.Compute, result = handle.GetComputeInstanceId()
		}
		if err := check("opening a MIG device", result); err != nil {
			return nil, err
		}
		handles[place] = handle
	}
	return handles, nil
}
