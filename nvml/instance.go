package nvml

import gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

// Instance is the handle of a GPU instance.
type Instance struct {
	handle gonvml.GpuInstance
	ID     int
	Start  int
}

// ComputeProfile is a kind of compute instance that a GPU instance can hold.
type ComputeProfile struct {
	info   gonvml.ComputeInstanceProfileInfo
	Slices int
	SMs    int
}

// Compute is the handle of a compute instance.
type Compute struct {
	handle gonvml.ComputeInstance
	ID     int
}

// ComputeProfiles reads what the instance can hold.
func (i Instance) ComputeProfiles() ([]ComputeProfile, error) {
	var profiles []ComputeProfile
	for enum := range maxProfileEnum {
		info, result := i.handle.GetComputeInstanceProfileInfo(enum, gonvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)
		if result == gonvml.ERROR_INVALID_ARGUMENT {
			break
		} else if result == gonvml.ERROR_NOT_SUPPORTED {
			continue
		} else if err := check("reading a compute profile", result); err != nil {
			return nil, err
		}
		if info.InstanceCount > 0 {
			profiles = append(profiles, ComputeProfile{info, int(info.SliceCount), int(info.MultiprocessorCount)})
		}
	}
	return profiles, nil
}

// Computes lists the compute instances of one profile.
func (i Instance) Computes(profile ComputeProfile) ([]Compute, error) {
	handles, result := i.handle.GetComputeInstances(&profile.info)
	if err := check("listing compute instances", result); err != nil {
		return nil, err
	}
	computes := make([]Compute, len(handles))
	for n, handle := range handles {
		info, result := handle.GetInfo()
		if err := check("reading a compute instance", result); err != nil {
			return nil, err
		}
		computes[n] = Compute{handle: handle, ID: int(info.Id)}
	}
	return computes, nil
}

// CreateCompute makes a compute instance.
func (i Instance) CreateCompute(profile ComputeProfile) error {
	_, result := i.handle.CreateComputeInstance(&profile.info)
	return check("creating a compute instance", result)
}

// Destroy removes an empty GPU instance. It takes about a second.
func (i Instance) Destroy() error { return check("destroying the GPU instance", i.handle.Destroy()) }

// Destroy removes a compute instance on which nothing runs.
func (c Compute) Destroy() error { return check("destroying a compute instance", c.handle.Destroy()) }
