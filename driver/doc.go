// Package driver installs the GRID guest driver on a host that has a vGPU, and keeps it working across kernel updates.
//
// A program fills in a [Manager] and calls its Run. It must also hand the arguments
// that start with [SuperviseArg] to [Supervise], since the manager runs each command of an install under a copy of the program.
package driver

import "github.com/fracgpu/fracgpu/internal/vgpu"

type (
	// Settings is the driver section of the configuration.
	Settings = vgpu.Settings
	// Status is the state of the driver at one moment.
	Status = vgpu.Status
	// Probe is what NVML says of the driver.
	Probe = vgpu.Probe
)
