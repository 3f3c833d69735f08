package nvml

import (
	"fmt"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
)

// activityFields come from the performance monitor (GPM) that cards have from Hopper on.
func activityFields() []Field {
	fields := []Field{
		{Name: "DCGM_FI_PROF_SM_ACTIVE", Help: "Part of the SMs that were busy.", gpm: gonvml.GPM_METRIC_SM_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_SM_OCCUPANCY", Help: "Part of the possible warps that were resident.", gpm: gonvml.GPM_METRIC_SM_OCCUPANCY, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_FP64_ACTIVE", Help: "Part of the cycles with FP64 work.", gpm: gonvml.GPM_METRIC_FP64_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_FP32_ACTIVE", Help: "Part of the cycles with FP32 work.", gpm: gonvml.GPM_METRIC_FP32_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_FP16_ACTIVE", Help: "Part of the cycles with FP16 work.", gpm: gonvml.GPM_METRIC_FP16_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_INT_ACTIVE", Help: "Part of the cycles with integer work.", gpm: gonvml.GPM_METRIC_INTEGER_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_TENSOR_IMMA_ACTIVE", Help: "Part of the cycles with IMMA tensor work.", gpm: gonvml.GPM_METRIC_IMMA_TENSOR_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_TENSOR_HMMA_ACTIVE", Help: "Part of the cycles with HMMA tensor work.", gpm: gonvml.GPM_METRIC_HMMA_TENSOR_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_PIPE_TENSOR_DFMA_ACTIVE", Help: "Part of the cycles with DFMA tensor work.", gpm: gonvml.GPM_METRIC_DFMA_TENSOR_UTIL, scale: percent},
		{Name: "DCGM_FI_PROF_NVLINK_TX_BYTES", Help: "Bytes sent over all NVLinks, per second.", gpm: gonvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_C2C_TX_ALL_BYTES", Help: "Bytes sent over the chip-to-chip link, per second.", gpm: gonvml.GPM_METRIC_C2C_TOTAL_TX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_C2C_TX_DATA_BYTES", Help: "Bytes of data sent over the chip-to-chip link, per second.", gpm: gonvml.GPM_METRIC_C2C_DATA_TX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_PCIE_TX_BYTES_TOTAL", Counter: true, Help: "Bytes sent over PCIe.", gpm: gonvml.GPM_METRIC_PCIE_TX},
		{Name: "DCGM_FI_PROF_NVLINK_RX_BYTES", Help: "Bytes received over all NVLinks, per second.", gpm: gonvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_C2C_RX_ALL_BYTES", Help: "Bytes received over the chip-to-chip link, per second.", gpm: gonvml.GPM_METRIC_C2C_TOTAL_RX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_C2C_RX_DATA_BYTES", Help: "Bytes of data received over the chip-to-chip link, per second.", gpm: gonvml.GPM_METRIC_C2C_DATA_RX_PER_SEC, scale: mebibyte},
		{Name: "DCGM_FI_PROF_PCIE_RX_BYTES_TOTAL", Counter: true, Help: "Bytes received over PCIe.", gpm: gonvml.GPM_METRIC_PCIE_RX},
		{Name: "DCGM_FI_PROF_SM_CYCLES_ELAPSED_TOTAL", Counter: true, Help: "Cycles of the SMs.", gpm: gonvml.GPM_METRIC_SM_CYCLES_ELAPSED},
		{Name: "DCGM_FI_PROF_SM_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles in which the SMs were busy.", gpm: gonvml.GPM_METRIC_SM_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_MMA_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with MMA work.", gpm: gonvml.GPM_METRIC_MMA_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_DMMA_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with DMMA work.", gpm: gonvml.GPM_METRIC_DMMA_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_HMMA_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with HMMA work.", gpm: gonvml.GPM_METRIC_HMMA_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_IMMA_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with IMMA work.", gpm: gonvml.GPM_METRIC_IMMA_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_DFMA_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with DFMA work.", gpm: gonvml.GPM_METRIC_DFMA_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_INT_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with integer work.", gpm: gonvml.GPM_METRIC_INTEGER_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_FP64_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with FP64 work.", gpm: gonvml.GPM_METRIC_FP64_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_FP32_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with FP32 work.", gpm: gonvml.GPM_METRIC_FP32_CYCLES_ACTIVE},
		{Name: "DCGM_FI_PROF_FP16_CYCLES_ACTIVE_TOTAL", Counter: true, Help: "Cycles with FP16 work.", gpm: gonvml.GPM_METRIC_FP16_CYCLES_ACTIVE},
	}
	for _, engines := range []struct {
		name, words  string
		first, count gonvml.GpmMetricId
	}{
		{"NVDEC", "video decoder", gonvml.GPM_METRIC_NVDEC_0_UTIL, 8},
		{"NVJPG", "JPEG decoder", gonvml.GPM_METRIC_NVJPG_0_UTIL, 8},
		{"NVOFA", "optical flow engine", gonvml.GPM_METRIC_NVOFA_0_UTIL, 2},
	} {
		for i := range engines.count {
			fields = append(fields, Field{
				Name: fmt.Sprintf("DCGM_FI_PROF_%s%d_ACTIVE", engines.name, i), gpm: engines.first + i, scale: percent,
				Help: fmt.Sprintf("Part of the time in which %s %d was active.", engines.words, i),
			})
		}
	}
	for link := range gonvml.GpmMetricId(namedLinks) {
		fields = append(fields, Field{
			Name: fmt.Sprintf("DCGM_FI_PROF_NVLINK_L%d_TX_BYTES", link), gpm: gonvml.GPM_METRIC_NVLINK_L0_TX_PER_SEC + 2*link, scale: mebibyte,
			Help: fmt.Sprintf("Bytes sent over NVLink %d, per second.", link),
		}, Field{
			Name: fmt.Sprintf("DCGM_FI_PROF_NVLINK_L%d_RX_BYTES", link), gpm: gonvml.GPM_METRIC_NVLINK_L0_RX_PER_SEC + 2*link, scale: mebibyte,
			Help: fmt.Sprintf("Bytes received over NVLink %d, per second.", link),
		})
	}
	return fields
}
