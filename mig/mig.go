// Package mig lists, creates and destroys the MIG instances of one card.
package mig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/nvml"
)

// Card is the MIG side of one card. It is not safe for concurrent use.
type Card struct {
	device    *nvml.Device
	memoryMiB int

	profiles        nvml.Profiles
	profilesNamed   bool                          // they were read with MIG on, so the names are the driver's
	computeProfiles map[int][]nvml.ComputeProfile // by the GPU instance's profile id
	uuids           map[computeKey]string         // spares the slow walk while nothing changes
}

// computeKey tells compute instances apart even though the driver reuses ids.
type computeKey struct {
	compute                              nvml.Compute
	instanceID, profileID, start, slices int
}

// New returns the MIG side of a card that supports MIG.
func New(device *nvml.Device, memoryMiB int) *Card {
	return &Card{device: device, memoryMiB: memoryMiB, computeProfiles: map[int][]nvml.ComputeProfile{}}
}

// Instance is a GPU instance that exists on a card, with its compute instances.
type Instance = gpu.Instance

// State is the MIG side of a card at one moment.
type State struct {
	Enabled   bool
	Pending   bool // the mode after the next reset
	Profiles  nvml.Profiles
	Instances []Instance
}

// Read returns the mode, the profiles and the instances.
func (c *Card) Read() (State, error) {
	enabled, pending, err := c.device.MIGMode()
	if err != nil {
		return State{}, err
	}
	if len(c.profiles) == 0 || (enabled && !c.profilesNamed) {
		profiles, err := c.device.Profiles(c.memoryMiB)
		if err != nil {
			return State{}, err
		}
		c.profiles = profiles
		c.profilesNamed = enabled
	}
	state := State{Enabled: enabled, Pending: pending, Profiles: c.profiles}
	if enabled {
		state.Instances, err = c.instances()
	}
	return state, err
}

func (c *Card) instances() ([]Instance, error) {
	var instances []Instance
	keys := map[nvml.Place]computeKey{}
	for _, profile := range c.profiles {
		handles, err := c.device.Instances(profile)
		if err != nil {
			return nil, err
		}
		for _, handle := range handles {
			instance := Instance{ID: handle.ID, ProfileID: profile.ID, Start: handle.Start, Size: profile.Size}
			err := c.eachCompute(profile.ID, handle, func(compute nvml.Compute, slices int) error {
				instance.Computes = append(instance.Computes, gpu.Compute{ID: compute.ID, Slices: slices})
				keys[nvml.Place{Instance: handle.ID, Compute: compute.ID}] = computeKey{compute, handle.ID, profile.ID, handle.Start, slices}
				return nil
			})
			if err != nil {
				return nil, err
			}
			instances = append(instances, instance)
		}
	}
	slices.SortFunc(instances, func(a, b Instance) int { return cmp.Compare(a.Start, b.Start) })
	return instances, c.fillUUIDs(instances, keys)
}

func (c *Card) fillUUIDs(instances []Instance, keys map[nvml.Place]computeKey) (err error) {
	var walked map[nvml.Place]string
	current := map[computeKey]string{}
	for _, instance := range instances {
		for i := range instance.Computes {
			compute := &instance.Computes[i]
			place := nvml.Place{Instance: instance.ID, Compute: compute.ID}
			key := keys[place]
			if c.uuids[key] == "" && walked == nil {
				if walked, err = c.device.ComputeUUIDs(); err != nil {
					return err
				}
			}
			compute.UUID = cmp.Or(walked[place], c.uuids[key])
			if compute.UUID == "" {
				return fmt.Errorf("compute instance %d of GPU instance %d has no MIG device", compute.ID, instance.ID)
			}
			current[key] = compute.UUID
		}
	}
	c.uuids = current
	return nil
}

func (c *Card) computeProfilesOf(profileID int, instance nvml.Instance) ([]nvml.ComputeProfile, error) {
	if known, ok := c.computeProfiles[profileID]; ok {
		return known, nil
	}
	profiles, err := instance.ComputeProfiles()
	if err == nil && len(profiles) > 0 {
		c.computeProfiles[profileID] = profiles
	}
	return profiles, err
}

func (c *Card) eachCompute(profileID int, instance nvml.Instance, visit func(nvml.Compute, int) error) error {
	profiles, err := c.computeProfilesOf(profileID, instance)
	if err != nil {
		return err
	}
	for _, profile := range profiles {
		computes, err := instance.Computes(profile)
		if err != nil {
			return err
		}
		for _, compute := range computes {
			if err := visit(compute, profile.Slices); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetMode turns MIG on or off. The caller has made sure that the card is empty.
func (c *Card) SetMode(on bool) error {
	err := c.device.SetMIGMode(on)
	if err == nil || errors.Is(err, nvml.ErrResetRequired) {
		return err
	}
	// Left pending, the change would strike at some later reset, under whoever has the card by then.
	if current, pending, readErr := c.device.MIGMode(); readErr == nil && pending != current {
		_ = c.device.SetMIGMode(current)
	}
	return err
}

// ForgetHandles drops what is remembered by the driver's handles, which do not outlast a reset.
func (c *Card) ForgetHandles() { c.uuids = nil }

// Create makes a GPU instance that holds compute instances of the given slice counts.
func (c *Card) Create(profileID, start int, computes []int) error {
	profile, known := c.profiles.ByID(profileID)
	if !known {
		return fmt.Errorf("the card has no profile with id %d; %w", profileID, nvml.ErrNotCreated)
	}
	instance, err := c.device.CreateInstance(profile, start)
	if err != nil {
		return err
	}
	return c.addComputes(profile, instance, computes)
}

// Extend adds compute instances to the GPU instance at start.
func (c *Card) Extend(profileID, start int, computes []int) error {
	profile, instance, err := c.find(profileID, start)
	if err != nil {
		return err
	}
	return c.addComputes(profile, instance, computes)
}

func (c *Card) addComputes(profile nvml.Profile, instance nvml.Instance, computes []int) error {
	c.uuids = nil
	offered, err := c.computeProfilesOf(profile.ID, instance)
	if err != nil {
		return err
	}
	for _, count := range computes {
		// One slice count can have two profiles: a Blackwell 1g has one of 18 SMs and one of 32.
		var best nvml.ComputeProfile
		for _, candidate := range offered {
			if candidate.Slices == count && candidate.SMs > best.SMs {
				best = candidate
			}
		}
		if best.SMs == 0 {
			return fmt.Errorf("%s is %w", profile.Name.WithCompute(count), nvml.ErrNotSupported)
		}
		if err := instance.CreateCompute(best); err != nil {
			return err
		}
	}
	return nil
}

// Destroy removes the GPU instance at start. It can stop half-way, and may then be called again.
func (c *Card) Destroy(profileID, start int) error {
	_, instance, err := c.find(profileID, start)
	if errors.Is(err, nvml.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	err = c.eachCompute(profileID, instance, func(compute nvml.Compute, _ int) error { return compute.Destroy() })
	if err != nil {
		return err
	}
	return instance.Destroy()
}

func (c *Card) find(profileID, start int) (nvml.Profile, nvml.Instance, error) {
	if profile, known := c.profiles.ByID(profileID); known {
		instances, err := c.device.Instances(profile)
		if err != nil {
			return profile, nvml.Instance{}, err
		}
		if i := slices.IndexFunc(instances, func(in nvml.Instance) bool { return in.Start == start }); i >= 0 {
			return profile, instances[i], nil
		}
	}
	return nvml.Profile{}, nvml.Instance{}, fmt.Errorf("the GPU instance at slice %d was %w", start, nvml.ErrNotFound)
}
