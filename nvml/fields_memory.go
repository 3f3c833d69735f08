package nvml

import (
	"fmt"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

var memoryFields = append([]Field{
	{Name: gpu.FieldMemoryUsedPart, Help: "Used part of the frame buffer, from 0 to 1."},
	{Name: "DCGM_FI_DEV_BAR1_TOTAL", Help: "Total memory that is mapped for the host, in MiB.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Total / mebibyte })},
	{Name: "DCGM_FI_DEV_BAR1_CAPACITY_BYTES", Help: "Total memory that is mapped for the host, in bytes.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Total })},
	{Name: "DCGM_FI_DEV_BAR1_USED", Help: "Used memory that is mapped for the host, in MiB.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Used / mebibyte })},
	{Name: "DCGM_FI_DEV_BAR1_USED_BYTES", Help: "Used memory that is mapped for the host, in bytes.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Used })},
	{Name: "DCGM_FI_DEV_BAR1_FREE", Help: "Free memory that is mapped for the host, in MiB.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Free / mebibyte })},
	{Name: "DCGM_FI_DEV_BAR1_FREE_BYTES", Help: "Free memory that is mapped for the host, in bytes.", number: bar1(func(b gonvml.BAR1Memory) uint64 { return b.Bar1Free })},
	{Name: "DCGM_FI_DEV_ECC_CURRENT", Help: "1 while ECC is on.", values: value(gonvml.FI_DEV_ECC_CURRENT)},
	{Name: "DCGM_FI_DEV_ECC_PENDING", Help: "1 if ECC is on after the next reset.", values: value(gonvml.FI_DEV_ECC_PENDING)},
	{Name: "DCGM_FI_DEV_ROW_REMAP_PENDING", Help: "1 while a remapping waits for a reset.", values: value(gonvml.FI_DEV_REMAPPED_PENDING)},
	{Name: "DCGM_FI_DEV_RETIRED_SBE", Counter: true, Help: "Pages retired after corrected errors.", values: value(gonvml.FI_DEV_RETIRED_SBE)},
	{Name: "DCGM_FI_DEV_RETIRED_DBE", Counter: true, Help: "Pages retired after uncorrected errors.", values: value(gonvml.FI_DEV_RETIRED_DBE)},
	{Name: "DCGM_FI_DEV_RETIRED_PENDING", Counter: true, Help: "Pages whose retirement waits for a reset.", values: value(gonvml.FI_DEV_RETIRED_PENDING)},
	{Name: "DCGM_FI_DEV_BANKS_REMAP_ROWS_AVAIL_MAX", Help: "Memory banks with all of their spare rows left.", number: banks(func(h gonvml.RowRemapperHistogramValues) uint32 { return h.Max })},
	{Name: "DCGM_FI_DEV_BANKS_REMAP_ROWS_AVAIL_HIGH", Help: "Memory banks with most of their spare rows left.", number: banks(func(h gonvml.RowRemapperHistogramValues) uint32 { return h.High })},
	{Name: "DCGM_FI_DEV_BANKS_REMAP_ROWS_AVAIL_PARTIAL", Help: "Memory banks with some of their spare rows left.", number: banks(func(h gonvml.RowRemapperHistogramValues) uint32 { return h.Partial })},
	{Name: "DCGM_FI_DEV_BANKS_REMAP_ROWS_AVAIL_LOW", Help: "Memory banks with few of their spare rows left.", number: banks(func(h gonvml.RowRemapperHistogramValues) uint32 { return h.Low })},
	{Name: "DCGM_FI_DEV_BANKS_REMAP_ROWS_AVAIL_NONE", Help: "Memory banks with none of their spare rows left.", number: banks(func(h gonvml.RowRemapperHistogramValues) uint32 { return h.None })},
	{Name: "DCGM_FI_DEV_THRESHOLD_SRM", Help: "1 when the SRAM has had more errors than it may.", number: askPart("GetSramEccErrorStatus", gonvml.Device.GetSramEccErrorStatus, func(s gonvml.EccSramErrorStatus) uint32 { return s.BThresholdExceeded })},
	{Name: "DCGM_FI_DEV_MEMORY_UNREPAIRABLE_FLAG", Help: "1 when the memory has a fault that cannot be repaired.", number: askPart("GetUnrepairableMemoryFlag_v1", gonvml.Device.GetUnrepairableMemoryFlag_v1, func(s gonvml.UnrepairableMemoryStatus_v1) uint32 { return s.BUnrepairableMemory })},
}, errorsByPlace()...)

func bar1(pick func(gonvml.BAR1Memory) uint64) query[float64] {
	return askPart("GetBAR1MemoryInfo", gonvml.Device.GetBAR1MemoryInfo, pick)
}

func banks(pick func(gonvml.RowRemapperHistogramValues) uint32) query[float64] {
	return askPart("GetRowRemapperHistogram", gonvml.Device.GetRowRemapperHistogram, pick)
}

// errorsByPlace returns the four counts of ECC errors for each part of the card.
func errorsByPlace() []Field {
	type named[Value any] struct {
		name, words string
		value       Value
	}
	places := []named[gonvml.MemoryLocation]{
		{"L1", "the L1 cache", gonvml.MEMORY_LOCATION_L1_CACHE}, {"L2", "the L2 cache", gonvml.MEMORY_LOCATION_L2_CACHE},
		{"DEV", "the frame buffer", gonvml.MEMORY_LOCATION_DEVICE_MEMORY}, {"REG", "the registers", gonvml.MEMORY_LOCATION_REGISTER_FILE},
		{"TEX", "texture memory", gonvml.MEMORY_LOCATION_TEXTURE_MEMORY}, {"SHM", "shared memory", gonvml.MEMORY_LOCATION_TEXTURE_SHM},
		{"CBU", "the barrier unit", gonvml.MEMORY_LOCATION_CBU}, {"SRM", "SRAM", gonvml.MEMORY_LOCATION_SRAM},
	}
	kinds := []named[gonvml.MemoryErrorType]{{"SBE", "Corrected", gonvml.MEMORY_ERROR_TYPE_CORRECTED}, {"DBE", "Uncorrected", gonvml.MEMORY_ERROR_TYPE_UNCORRECTED}}
	spans := []named[gonvml.EccCounterType]{{"VOL", "since the driver was loaded", gonvml.VOLATILE_ECC}, {"AGG", "in the card's life", gonvml.AGGREGATE_ECC}}
	var fields []Field
	for _, place := range places {
		for _, span := range spans {
			for _, kind := range kinds {
				count := func(d gonvml.Device) (uint64, gonvml.Return) {
					return d.GetMemoryErrorCounter(kind.value, span.value, place.value)
				}
				fields = append(fields, Field{
					Name: fmt.Sprintf("DCGM_FI_DEV_ECC_%s_%s_%s", kind.name, span.name, place.name), Counter: true,
					Help: fmt.Sprintf("%s ECC errors in %s %s.", kind.words, place.words, span.words), number: ask("GetMemoryErrorCounter", count),
				})
			}
		}
	}
	return fields
}
