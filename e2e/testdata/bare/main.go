// Command bare makes a 1g instance with go-nvml and nothing else, prints how long that took, and removes it.
package main

import (
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func must[Value any](value Value, result nvml.Return) Value {
	if result != nvml.SUCCESS {
		panic(result)
	}
	return value
}

func main() {
	must(0, nvml.Init())
	card := must(nvml.DeviceGetHandleByIndex(0))
	began := time.Now()
	profile := must(card.GetGpuInstanceProfileInfo(nvml.GPU_INSTANCE_PROFILE_1_SLICE))
	instance := must(card.CreateGpuInstance(&profile))
	computeProfile := must(instance.GetComputeInstanceProfileInfo(nvml.COMPUTE_INSTANCE_PROFILE_1_SLICE, nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED))
	compute := must(instance.CreateComputeInstance(&computeProfile))
	must(must(card.GetMigDeviceHandleByIndex(0)).GetUUID())
	fmt.Print(time.Since(began))
	must(0, compute.Destroy())
	must(0, instance.Destroy())
}
