package nvml

import (
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// InDefaultComputeMode reports whether any number of processes may have a context on the card.
func (d *Device) InDefaultComputeMode() (bool, error) {
	mode, result := d.handle.GetComputeMode()
	return result == gonvml.SUCCESS && mode == gonvml.COMPUTEMODE_DEFAULT, optional("reading the compute mode", result)
}

// SetExclusive sets the compute mode to EXCLUSIVE_PROCESS, or back to the default.
func (d *Device) SetExclusive(on bool) error {
	mode := gonvml.COMPUTEMODE_DEFAULT
	if on {
		mode = gonvml.COMPUTEMODE_EXCLUSIVE_PROCESS
	}
	return check("setting the compute mode", d.handle.SetComputeMode(mode))
}

// LimitCgroup caps what all processes of a cgroup hold on the card together.
//
// The soft limit stays 0. Any other would have to be taken back before the cgroup
// is removed, and systemd removes a scope's as soon as it is empty.
func (d *Device) LimitCgroup(cgroup string, memoryMiB int) error {
	if !d.library.has("nvmlDeviceSetMemoryLimits_v1") {
		return gpu.ErrNotSupported
	}
	return check("limiting the cgroup's memory", d.handle.SetMemoryLimits_v1(cgroup, 0, uint64(memoryMiB)<<20))
}
