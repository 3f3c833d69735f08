package nvml

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static int list_processes(const char *symbol, void *device, unsigned *count, void *records) {
	int (*list)(void *, unsigned *, void *) = dlsym(RTLD_DEFAULT, symbol);
	return list(device, count, records);
}
*/
import "C"

import (
	"encoding/binary"
	"reflect"
	"strings"
	"unsafe"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Early releases of driver 535 added a field to the record of a process, without a new version of the functions that list them.
const recordSize, longRecordSize = 24, 32

// readProcesses calls go-nvml, except on driver 535. There go-nvml's buffer may be too short, and all pids but the first wrong.
func (d *Device) readProcesses(symbol string, read func() ([]gonvml.ProcessInfo, gonvml.Return)) ([]gonvml.ProcessInfo, gonvml.Return) {
	if !strings.HasPrefix(d.library.version, "535.") || !d.library.has(symbol+"_v3") {
		return read()
	}
	name := C.CString(symbol + "_v3")
	defer C.free(unsafe.Pointer(name))
	handle := reflect.ValueOf(d.handle).FieldByName("Handle").UnsafePointer()
	const mostProcesses = 1 << 16
	for capacity := 64; capacity <= mostProcesses; capacity *= 2 {
		records := make([]byte, capacity*longRecordSize)
		count := C.uint(capacity)
		result := gonvml.Return(C.list_processes(name, handle, &count, unsafe.Pointer(&records[0])))
		if result == gonvml.SUCCESS {
			return decodeProcesses(records, min(int(count), capacity)), result
		} else if result != gonvml.ERROR_INSUFFICIENT_SIZE {
			return nil, result
		}
	}
	return nil, gonvml.ERROR_INSUFFICIENT_SIZE
}

// decodeProcesses tells the two sizes apart by what follows the first short record:
// either the second process's pid, or the added field, a size of protected memory that is 0 or larger than any pid.
func decodeProcesses(records []byte, count int) []gonvml.ProcessInfo {
	const largestPID = 1 << 22
	size := recordSize
	if next := binary.NativeEndian.Uint32(records[recordSize:]); next == 0 || next > largestPID {
		size = longRecordSize
	}
	processes := make([]gonvml.ProcessInfo, count)
	for i := range processes {
		record := records[i*size:]
		processes[i] = gonvml.ProcessInfo{
			Pid:               binary.NativeEndian.Uint32(record),
			UsedGpuMemory:     binary.NativeEndian.Uint64(record[8:]),
			GpuInstanceId:     binary.NativeEndian.Uint32(record[16:]),
			ComputeInstanceId: binary.NativeEndian.Uint32(record[20:]),
		}
	}
	return processes
}
