package ledger

import (
	"maps"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/lease"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Environment returns the variables that put a process on the lease, or nil while it has no devices to be put on.
func (v LeaseView) Environment() map[string]string {
	if v.State != lease.StateActive {
		return nil
	}
	var uuids []string
	for _, device := range v.Devices {
		uuids = append(uuids, device.Device)
	}
	// A program sizes itself by one device, so with several these are the figures of the smallest.
	smallest := v.Devices[0]
	for _, device := range v.Devices {
		if device.MemoryMiB < smallest.MemoryMiB {
			smallest = device
		}
	}
	env := map[string]string{
		"CUDA_VISIBLE_DEVICES": strings.Join(uuids, ","),
		"FRACGPU_LEASE":        v.ID,
		"FRACGPU_MEMORY_MIB":   strconv.Itoa(smallest.MemoryMiB),
	}
	env[record.KeyVariable] = v.Key
	if v.Task != "" {
		job, index := record.SplitTaskID(v.Task)
		env["FRACGPU_JOB"] = job
		env["FRACGPU_TASK"] = strconv.Itoa(index)
		env["FRACGPU_ATTEMPT"] = strconv.Itoa(v.Attempt)
	}
	maps.Copy(env, smallest.Env)
	if smallest.Fraction > 0 {
		env["FRACGPU_FRACTION"] = strconv.FormatFloat(smallest.Fraction, 'f', -1, 64)
	}
	return env
}
