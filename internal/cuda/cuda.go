// Package cuda calls the driver's libcuda, which it loads only then. A process that has called it keeps the cards open until it exits.
package cuda

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>

enum { MISSING = -1 };

static void *find(const char *name) {
	static void *library;
	if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
	return library ? dlsym(library, name) : NULL;
}

static int initialise(void) {
	int (*init)(unsigned) = find("cuInit");
	return init ? init(0) : MISSING;
}

// enter makes the first visible device's context this thread's.
static int enter(void) {
	int (*retain)(void **, int) = find("cuDevicePrimaryCtxRetain");
	int (*set)(void *) = find("cuCtxSetCurrent");
	if (!retain || !set) return MISSING;
	void *context;
	int result = retain(&context, 0);
	return result ? result : set(context);
}

static int allocate(unsigned long long *memory, size_t bytes) {
	int (*alloc)(unsigned long long *, size_t) = find("cuMemAlloc_v2");
	int result = alloc ? enter() : MISSING;
	return result ? result : alloc(memory, bytes);
}

static int fetch(unsigned long long memory, unsigned char *value) {
	int (*copy)(void *, unsigned long long, size_t) = find("cuMemcpyDtoH_v2");
	int result = copy ? enter() : MISSING;
	return result ? result : copy(value, memory, 1);
}

static int fill(unsigned long long memory, size_t bytes, unsigned char filling) {
	int (*set)(unsigned long long, unsigned char, size_t) = find("cuMemsetD8_v2");
	int (*wait)(void) = find("cuCtxSynchronize");
	int result = set && wait ? enter() : MISSING;
	if (!result) result = set(memory, filling, bytes);
	return result ? result : wait();
}

// total asks through the resolver, as NVIDIA's runtime finds its calls.
static int total(size_t *bytes) {
	int (*resolve)(const char *, void **, int, unsigned long long) = find("cuGetProcAddress");
	int (*info)(size_t *, size_t *);
	size_t free_bytes;
	int result = resolve ? resolve("cuMemGetInfo", (void **)&info, 11030, 0) : MISSING;
	if (!result) result = enter();
	return result ? result : info(&free_bytes, bytes);
}

static int reset(void) {
	int (*function)(int) = find("cuDevicePrimaryCtxReset_v2");
	return function ? function(0) : MISSING;
}

// All of the checkpoint calls take a pid and a pointer.
static int call(const char *name, int pid, void *argument) {
	int (*function)(int, void *) = find(name);
	return function ? function(pid, argument) : MISSING;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"time"
	"unsafe"
)

// Error is a result of CUDA's other than success.
type Error int

// The errors that a caller tells apart.
const (
	ErrMissing      Error = -1
	ErrOutOfMemory  Error = 2
	ErrIllegalState Error = 401
)

var messages = map[Error]string{
	ErrMissing: "libcuda.so.1 cannot be loaded, or is too old", ErrOutOfMemory: "out of memory", ErrIllegalState: "the process is in another state",
	600: "the process did not come to a halt in time", 801: "not supported", 100: "no device is visible", 46: "the device is busy or unavailable",
	802: "the system is not ready; is the fabric manager running?",
}

func (e Error) Error() string {
	if message, known := messages[e]; known {
		return message
	}
	return fmt.Sprint("CUDA error ", int(e))
}

func check(result C.int) error {
	if result == 0 {
		return nil
	}
	return Error(result)
}

// Init must come before any other call.
func Init() error { return check(C.initialise()) }

const filling = 0x5a

// Memory is an allocation on the first visible device.
type Memory struct {
	start C.ulonglong
	bytes C.size_t
}

// Allocate takes memory, and has the card fill it.
func Allocate(memoryMiB int) (Memory, error) {
	var start C.ulonglong
	bytes := C.size_t(memoryMiB) << 20
	if err := check(C.allocate(&start, bytes)); err != nil {
		return Memory{}, err
	}
	memory := Memory{start, bytes}
	return memory, memory.Fill()
}

// Fill has the card write all of the memory, and waits for that.
func (m Memory) Fill() error { return check(C.fill(m.start, m.bytes, filling)) }

// TotalMiB returns the size that CUDA gives for the first visible device.
func TotalMiB() (int, error) {
	var bytes C.size_t
	err := check(C.total(&bytes))
	return int(bytes >> 20), err
}

// Reset destroys the first visible device's context, with all its memory.
func Reset() error { return check(C.reset()) }

// Verify reads the last byte back.
func (m Memory) Verify() error {
	var value C.uchar
	if err := check(C.fetch(m.start+C.ulonglong(m.bytes)-1, &value)); err != nil {
		return err
	}
	if value != filling {
		return errors.New("the card gave back another value than was written")
	}
	return nil
}

// State is a process's state under the checkpoint API.
type State int32

// The states. A process goes from each of the first three to its neighbours.
const (
	Running State = iota
	Locked
	Checkpointed
	Failed
)

func call(name string, pid int, argument unsafe.Pointer) error {
	symbol := C.CString("cuCheckpointProcess" + name)
	defer C.free(unsafe.Pointer(symbol))
	if err := check(C.call(symbol, C.int(pid), argument)); err != nil {
		return fmt.Errorf("cuCheckpointProcess%s: %w", name, err)
	}
	return nil
}

// StateOf returns a process's state.
func StateOf(pid int) (state State, err error) {
	err = call("GetState", pid, unsafe.Pointer(&state))
	return state, err
}

// Lock lets a process's work on the card finish, and blocks its further calls. After the timeout the process just goes on.
func Lock(pid int, timeout time.Duration) error {
	arguments := [16]uint32{uint32(timeout.Milliseconds())}
	return call("Lock", pid, unsafe.Pointer(&arguments))
}

// Checkpoint moves a locked process's GPU memory into its own host memory.
func Checkpoint(pid int) error { return call("Checkpoint", pid, nil) }

// Restore moves it back. If the card has too little free memory, the process is lost for good.
func Restore(pid int) error { return call("Restore", pid, nil) }

// Unlock lets a locked process go on.
func Unlock(pid int) error { return call("Unlock", pid, nil) }

// RestoreThread returns the driver's own thread in a process, which carries out the calls above.
func RestoreThread(pid int) (int, error) {
	var thread int32
	err := call("GetRestoreThreadId", pid, unsafe.Pointer(&thread))
	return int(thread), err
}
