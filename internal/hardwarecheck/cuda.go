package hardwarecheck

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>

// allocate takes memory on the first visible device, has the card fill it, and reads its last byte back.
// It returns CUDA's result, -1 without the library, or -2 for a wrong byte.
static int allocate(size_t bytes) {
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda) return -1;
	int (*init)(unsigned) = dlsym(cuda, "cuInit");
	int (*retain)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
	int (*enter)(void *) = dlsym(cuda, "cuCtxSetCurrent");
	int (*alloc)(unsigned long long *, size_t) = dlsym(cuda, "cuMemAlloc_v2");
	int (*fill)(unsigned long long, unsigned char, size_t) = dlsym(cuda, "cuMemsetD8_v2");
	int (*fetch)(void *, unsigned long long, size_t) = dlsym(cuda, "cuMemcpyDtoH_v2");
	if (!init || !retain || !enter || !alloc || !fill || !fetch) return -1;
	void *context;
	unsigned long long memory;
	int result = init(0);
	if (!result) result = retain(&context, 0);
	if (!result) result = enter(context);
	if (!result) result = alloc(&memory, bytes);
	const unsigned char written = 0x5a;
	unsigned char read = 0;
	if (!result) result = fill(memory, written, bytes);
	if (!result) result = fetch(&read, memory + bytes - 1, 1);
	if (!result && read != written) result = -2;
	return result;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"time"

	"github.com/fracgpu/fracgpu/internal/share"
)

// Work is a real CUDA process, which needs only the driver. It speaks as `fracgpu-sim work` does.
func Work(memory string, duration time.Duration) error {
	mib, err := share.ParseSize(memory)
	if err != nil {
		return err
	}
	const noLibrary, wrongByte, outOfMemory = -1, -2, 2
	switch result := C.allocate(C.size_t(mib) << 20); result {
	case 0:
		fmt.Printf("holds %d MiB\n", mib)
		time.Sleep(duration)
		return nil
	case noLibrary:
		return errors.New("libcuda.so.1 cannot be loaded")
	case wrongByte:
		return errors.New("the card gave back another value than was written")
	case outOfMemory:
		return errors.New("out of memory")
	default:
		return fmt.Errorf("CUDA error %d", int(result))
	}
}
