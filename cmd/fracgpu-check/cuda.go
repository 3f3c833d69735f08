package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>

// allocate takes memory on the first visible device. It returns CUDA's result, or -1 without the library.
static int allocate(size_t bytes) {
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda) return -1;
	int (*init)(unsigned) = dlsym(cuda, "cuInit");
	int (*retain)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
	int (*enter)(void *) = dlsym(cuda, "cuCtxSetCurrent");
	int (*alloc)(unsigned long long *, size_t) = dlsym(cuda, "cuMemAlloc_v2");
	if (!init || !retain || !enter || !alloc) return -1;
	void *context;
	unsigned long long memory;
	int result = init(0);
	if (!result) result = retain(&context, 0);
	if (!result) result = enter(context);
	return result ? result : alloc(&memory, bytes);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/internal/share"
)

// work is a real CUDA process, which needs only the driver. It speaks as `fracgpu-sim work` does.
func work(memory string, duration time.Duration) error {
	mib, err := share.ParseSize(memory)
	if err != nil {
		return err
	}
	const noLibrary, outOfMemory = -1, 2
	switch result := C.allocate(C.size_t(mib) << 20); result {
	case 0:
		fmt.Printf("holds %d MiB\n", mib)
		time.Sleep(duration)
		return nil
	case noLibrary:
		return errors.New("libcuda.so.1 cannot be loaded")
	case outOfMemory:
		return errors.New("out of memory")
	default:
		return fmt.Errorf("CUDA error %d", int(result))
	}
}
