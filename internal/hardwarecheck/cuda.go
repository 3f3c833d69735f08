package hardwarecheck

import (
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/internal/cuda"
	"github.com/fracgpu/fracgpu/internal/share"
)

// Work is a real CUDA process, which needs only the driver. It speaks as `fracgpu-sim work` does.
func Work(size string, duration time.Duration) error {
	memoryMiB, err := share.ParseSize(size)
	if err != nil {
		return err
	}
	if err := cuda.Init(); err != nil {
		return err
	}
	memory, err := cuda.Allocate(memoryMiB)
	if err == nil {
		err = memory.Verify()
	}
	if err != nil {
		return err
	}
	fmt.Printf("holds %d MiB\n", memoryMiB)
	time.Sleep(duration)
	return memory.Verify()
}
