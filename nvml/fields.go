package nvml

import (
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Field is one of DCGM's fields that NVML can supply. At most one of its sources is set; with none, Measure or the daemon works it out.
type Field struct {
	Name    string
	Counter bool
	Help    string
	Extra   bool // exported only when a counters file names it

	call    func(gonvml.Device) (uint64, gonvml.Return)
	fieldID uint32
	gpm     gonvml.GpmMetricId
	scale   float64 // 0 means 1
}

func wide[Number uint32 | uint64 | int](value Number, result gonvml.Return) (uint64, gonvml.Return) {
	return uint64(value), result
}

func clock(kind gonvml.ClockType) func(gonvml.Device) (uint64, gonvml.Return) {
	return func(d gonvml.Device) (uint64, gonvml.Return) { return wide(d.GetClockInfo(kind)) }
}

func codec(read func(gonvml.Device) (uint32, uint32, gonvml.Return)) func(gonvml.Device) (uint64, gonvml.Return) {
	return func(d gonvml.Device) (uint64, gonvml.Return) {
		percent, _, result := read(d)
		return wide(percent, result)
	}
}

func rate(pick func(gonvml.Utilization) uint32) func(gonvml.Device) (uint64, gonvml.Return) {
	return func(d gonvml.Device) (uint64, gonvml.Return) {
		rates, result := d.GetUtilizationRates()
		return wide(pick(rates), result)
	}
}

func temperature(d gonvml.Device) (uint64, gonvml.Return) {
	return wide(d.GetTemperature(gonvml.TEMPERATURE_GPU))
}
func power(d gonvml.Device) (uint64, gonvml.Return) { return wide(d.GetPowerUsage()) }

const (
	fieldMemoryTemperature = "DCGM_FI_DEV_MEMORY_TEMP"
	fieldMemoryReserved    = "DCGM_FI_DEV_FB_RESERVED"
	fieldLinkTraffic       = "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"

	percent  = 0.01
	mebibyte = 1 << 20
)

// Fields lists them all.
var Fields = []Field{
	{Name: "DCGM_FI_DEV_SM_CLOCK", Help: "Clock of the SMs, in MHz.", call: clock(gonvml.CLOCK_SM)},
	{Name: "DCGM_FI_DEV_MEM_CLOCK", Help: "Clock of the memory, in MHz.", call: clock(gonvml.CLOCK_MEM)},
	{Name: gpu.FieldTemperature, Help: "Temperature of the GPU, in degrees Celsius.", call: temperature},
	{Name: fieldMemoryTemperature, Help: "Temperature of the memory, in degrees Celsius.", fieldID: gonvml.FI_DEV_MEMORY_TEMP},
	{Name: gpu.FieldPower, Help: "Power drawn, in watts.", call: power, scale: 0.001},
	{Name: "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Counter: true, Help: "Energy used since the driver was loaded, in millijoules.", fieldID: gonvml.FI_DEV_TOTAL_ENERGY_CONSUMPTION},
	{Name: "DCGM_FI_DEV_PCIE_REPLAY_COUNTER", Counter: true, Help: "Retries on the PCIe link.", fieldID: gonvml.FI_DEV_PCIE_REPLAY_COUNTER},
	{Name: gpu.FieldUtilization, Help: "Time in which a kernel ran, in percent.", call: rate(func(u gonvml.Utilization) uint32 { return u.Gpu })},
	{Name: "DCGM_FI_DEV_MEM_COPY_UTIL", Help: "Time in which memory was read or written, in percent.", call: rate(func(u gonvml.Utilization) uint32 { return u.Memory })},
	{Name: "DCGM_FI_DEV_ENC_UTIL", Help: "Use of the video encoder, in percent.", call: codec(gonvml.Device.GetEncoderUtilization)},
	{Name: "DCGM_FI_DEV_DEC_UTIL", Help: "Use of the video decoder, in percent.", call: codec(gonvml.Device.GetDecoderUtilization)},
	{Name: gpu.FieldXid, Help: "The last Xid that the card reported, or 0."},
	{Name: gpu.FieldMemoryTotal, Help: "Size of the frame buffer, in MiB."},
	{Name: gpu.FieldMemoryFree, Help: "Free part of the frame buffer, in MiB."},
	{Name: gpu.FieldMemoryUsed, Help: "Used part of the frame buffer, in MiB."},
	{Name: fieldMemoryReserved, Help: "The driver's part of the frame buffer, in MiB."},
	{Name: fieldLinkTraffic, Counter: true, Help: "Data sent and received over all NVLinks, in KiB."},
	{Name: gpu.FieldLicence, Help: "1 while the vGPU is licensed."},

	{Name: "DCGM_FI_DEV_POWER_VIOLATION", Counter: true, Help: "Time throttled by the power limit, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_POWER},
	{Name: "DCGM_FI_DEV_THERMAL_VIOLATION", Counter: true, Help: "Time throttled by heat, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_THERMAL},
	{Name: "DCGM_FI_DEV_SYNC_BOOST_VIOLATION", Counter: true, Help: "Time throttled by sync boost, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_SYNC_BOOST},
	{Name: "DCGM_FI_DEV_BOARD_LIMIT_VIOLATION", Counter: true, Help: "Time throttled by the board's limit, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_BOARD_LIMIT},
	{Name: "DCGM_FI_DEV_LOW_UTIL_VIOLATION", Counter: true, Help: "Time throttled for low use, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_LOW_UTILIZATION},
	{Name: "DCGM_FI_DEV_RELIABILITY_VIOLATION", Counter: true, Help: "Time throttled for reliability, in ns.", fieldID: gonvml.FI_DEV_PERF_POLICY_RELIABILITY},

	{Name: "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", Counter: true, Help: "Corrected ECC errors since the driver was loaded.", fieldID: gonvml.FI_DEV_ECC_SBE_VOL_TOTAL},
	{Name: "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Counter: true, Help: "Uncorrected ECC errors since the driver was loaded.", fieldID: gonvml.FI_DEV_ECC_DBE_VOL_TOTAL},
	{Name: "DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", Counter: true, Help: "Corrected ECC errors in the card's life.", fieldID: gonvml.FI_DEV_ECC_SBE_AGG_TOTAL},
	{Name: "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", Counter: true, Help: "Uncorrected ECC errors in the card's life.", fieldID: gonvml.FI_DEV_ECC_DBE_AGG_TOTAL},
	{Name: "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", Counter: true, Help: "Memory rows remapped after corrected errors.", fieldID: gonvml.FI_DEV_REMAPPED_COR},
	{Name: "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Counter: true, Help: "Memory rows remapped after uncorrected errors.", fieldID: gonvml.FI_DEV_REMAPPED_UNC},
	{Name: "DCGM_FI_DEV_ROW_REMAP_FAILURE", Help: "1 when a memory row could not be remapped.", fieldID: gonvml.FI_DEV_REMAPPED_FAILURE},
	{Name: "DCGM_FI_DEV_ROW_REMAP_PENDING", Extra: true, Help: "1 while a remapping waits for a reset.", fieldID: gonvml.FI_DEV_REMAPPED_PENDING},
	{Name: "DCGM_FI_DEV_RETIRED_SBE", Counter: true, Extra: true, Help: "Pages retired after corrected errors.", fieldID: gonvml.FI_DEV_RETIRED_SBE},
	{Name: "DCGM_FI_DEV_RETIRED_DBE", Counter: true, Extra: true, Help: "Pages retired after uncorrected errors.", fieldID: gonvml.FI_DEV_RETIRED_DBE},
	{Name: "DCGM_FI_DEV_RETIRED_PENDING", Counter: true, Extra: true, Help: "Pages whose retirement waits for a reset.", fieldID: gonvml.FI_DEV_RETIRED_PENDING},

	{Name: gpu.FieldEngineActive, Help: "Part of the time in which the compute engine was active.", gpm: gonvml.GPM_METRIC_GRAPHICS_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Help: "Part of the cycles in which the tensor cores were active.", gpm: gonvml.GPM_METRIC_ANY_TENSOR_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_DRAM_ACTIVE", Help: "Part of the memory's bandwidth that was used.", gpm: gonvml.GPM_METRIC_DRAM_BW_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_PCIE_TX_BYTES", Help: "Bytes sent over PCIe, per second.", gpm: gonvml.GPM_METRIC_PCIE_TX_PER_SEC, scale: mebibyte},
	{Name: "DCGM_FI_PROF_PCIE_RX_BYTES", Help: "Bytes received over PCIe, per second.", gpm: gonvml.GPM_METRIC_PCIE_RX_PER_SEC, scale: mebibyte},
	{Name: "DCGM_FI_PROF_SM_ACTIVE", Extra: true, Help: "Part of the SMs that were busy.", gpm: gonvml.GPM_METRIC_SM_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_SM_OCCUPANCY", Extra: true, Help: "Part of the possible warps that were resident.", gpm: gonvml.GPM_METRIC_SM_OCCUPANCY, scale: percent},
	{Name: "DCGM_FI_PROF_PIPE_FP64_ACTIVE", Extra: true, Help: "Part of the cycles with FP64 work.", gpm: gonvml.GPM_METRIC_FP64_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_PIPE_FP32_ACTIVE", Extra: true, Help: "Part of the cycles with FP32 work.", gpm: gonvml.GPM_METRIC_FP32_UTIL, scale: percent},
	{Name: "DCGM_FI_PROF_PIPE_FP16_ACTIVE", Extra: true, Help: "Part of the cycles with FP16 work.", gpm: gonvml.GPM_METRIC_FP16_UTIL, scale: percent},
}

// scaled divides where it can, since 61500 * 0.001 is not 61.5.
func (f Field) scaled(value float64) float64 {
	switch {
	case f.scale == 0:
		return value
	case f.scale < 1:
		return value / (1 / f.scale)
	}
	return value * f.scale
}
