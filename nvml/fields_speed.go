package nvml

import (
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

const mega = 1e6

var clockFields = []Field{
	{Name: "DCGM_FI_DEV_VIDEO_CLOCK", Help: "Clock of the video engines, in MHz.", number: clock(gonvml.CLOCK_VIDEO)},
	{Name: "DCGM_FI_DEV_APP_SM_CLOCK", Help: "Application clock of the SMs, in MHz.", number: applicationClock(gonvml.CLOCK_SM)},
	{Name: "DCGM_FI_DEV_APP_MEM_CLOCK", Help: "Application clock of the memory, in MHz.", number: applicationClock(gonvml.CLOCK_MEM)},
	{Name: "DCGM_FI_DEV_MAX_SM_CLOCK", Help: "Highest clock of the SMs, in MHz.", number: highestClock(gonvml.CLOCK_SM)},
	{Name: "DCGM_FI_DEV_MAX_MEM_CLOCK", Help: "Highest clock of the memory, in MHz.", number: highestClock(gonvml.CLOCK_MEM)},
	{Name: "DCGM_FI_DEV_MAX_VIDEO_CLOCK", Help: "Highest clock of the video engines, in MHz.", number: highestClock(gonvml.CLOCK_VIDEO)},
	{Name: "DCGM_FI_DEV_SM_CLOCK_HERTZ", Help: "Clock of the SMs, in Hz.", number: clock(gonvml.CLOCK_SM), scale: mega},
	{Name: "DCGM_FI_DEV_SM_MAX_CLOCK_HERTZ", Help: "Highest clock of the SMs, in Hz.", number: highestClock(gonvml.CLOCK_SM), scale: mega},
	{Name: "DCGM_FI_DEV_SM_APP_CLOCK_HERTZ", Help: "Application clock of the SMs, in Hz.", number: applicationClock(gonvml.CLOCK_SM), scale: mega},
	{Name: "DCGM_FI_DEV_MEMORY_CLOCK_HERTZ", Help: "Clock of the memory, in Hz.", number: clock(gonvml.CLOCK_MEM), scale: mega},
	{Name: "DCGM_FI_DEV_MEMORY_MAX_CLOCK_HERTZ", Help: "Highest clock of the memory, in Hz.", number: highestClock(gonvml.CLOCK_MEM), scale: mega},
	{Name: "DCGM_FI_DEV_MEMORY_APP_CLOCK_HERTZ", Help: "Application clock of the memory, in Hz.", number: applicationClock(gonvml.CLOCK_MEM), scale: mega},
	{Name: "DCGM_FI_DEV_VIDEO_CLOCK_HERTZ", Help: "Clock of the video engines, in Hz.", number: clock(gonvml.CLOCK_VIDEO), scale: mega},
	{Name: "DCGM_FI_DEV_VIDEO_MAX_CLOCK_HERTZ", Help: "Highest clock of the video engines, in Hz.", number: highestClock(gonvml.CLOCK_VIDEO), scale: mega},
	{Name: gpu.FieldClockEvents, Help: "Why the clocks are low, as a sum of bits: 1 idle, 4 power cap, 32 and 64 heat.", number: ask("GetCurrentClocksEventReasons", gonvml.Device.GetCurrentClocksEventReasons)},
	{Name: "DCGM_FI_DEV_AUTOBOOST", Help: "1 while the clocks may boost by themselves.", number: askFirst("GetAutoBoostedClocksEnabled", gonvml.Device.GetAutoBoostedClocksEnabled)},
	{Name: "DCGM_FI_DEV_PSTATE", Help: "The performance state, from 0 (fastest) to 15.", number: ask("GetPerformanceState", gonvml.Device.GetPerformanceState)},
	{Name: "DCGM_FI_DEV_TOTAL_APP_CLOCKS_VIOLATION", Counter: true, Help: "Time below the application clocks, in ns.", values: value(gonvml.FI_DEV_PERF_POLICY_TOTAL_APP_CLOCKS)},
	{Name: "DCGM_FI_DEV_TOTAL_BASE_CLOCKS_VIOLATION", Counter: true, Help: "Time below the base clocks, in ns.", values: value(gonvml.FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS)},
	{Name: "DCGM_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP_NS", Counter: true, Help: "Time throttled by the power cap, in ns.", values: value(gonvml.FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP)},
	{Name: "DCGM_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST_NS", Counter: true, Help: "Time throttled by sync boost, in ns.", values: value(gonvml.FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST)},
	{Name: "DCGM_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS", Counter: true, Help: "Time throttled by the driver for heat, in ns.", values: value(gonvml.FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN)},
	{Name: "DCGM_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS", Counter: true, Help: "Time throttled by the hardware for heat, in ns.", values: value(gonvml.FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN)},
	{Name: "DCGM_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS", Counter: true, Help: "Time throttled by the power brake, in ns.", values: value(gonvml.FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN)},
}

var powerFields = []Field{
	{Name: "DCGM_FI_DEV_POWER_USAGE_INSTANT", Help: "Power drawn at this instant, in watts.", values: value(gonvml.FI_DEV_POWER_INSTANT), scale: milli},
	{Name: "DCGM_FI_DEV_POWER_MGMT_LIMIT", Help: "The power limit that is set, in watts.", number: ask("GetPowerManagementLimit", gonvml.Device.GetPowerManagementLimit), scale: milli},
	{Name: "DCGM_FI_DEV_POWER_MGMT_LIMIT_MIN", Help: "The lowest power limit that can be set, in watts.", number: askFirst("GetPowerManagementLimitConstraints", gonvml.Device.GetPowerManagementLimitConstraints), scale: milli},
	{Name: "DCGM_FI_DEV_POWER_MGMT_LIMIT_MAX", Help: "The highest power limit that can be set, in watts.", number: askSecond("GetPowerManagementLimitConstraints", gonvml.Device.GetPowerManagementLimitConstraints), scale: milli},
	{Name: "DCGM_FI_DEV_POWER_MGMT_LIMIT_DEF", Help: "The default power limit, in watts.", number: ask("GetPowerManagementDefaultLimit", gonvml.Device.GetPowerManagementDefaultLimit), scale: milli},
	{Name: "DCGM_FI_DEV_ENFORCED_POWER_LIMIT", Help: "The power limit in force, in watts.", number: ask("GetEnforcedPowerLimit", gonvml.Device.GetEnforcedPowerLimit), scale: milli},
	{Name: "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL", Counter: true, Help: "Energy used since the driver was loaded, in joules.", values: value(gonvml.FI_DEV_TOTAL_ENERGY_CONSUMPTION), scale: milli},
	{Name: "DCGM_FI_DEV_FAN_SPEED", Help: "Speed of the fan, in percent.", number: ask("GetFanSpeed", gonvml.Device.GetFanSpeed)},
	{Name: "DCGM_FI_DEV_FAN_SPEED_RATIO", Help: "Speed of the fan, as a part of its highest.", number: ask("GetFanSpeed", gonvml.Device.GetFanSpeed), scale: percent},
	{Name: "DCGM_FI_DEV_GPU_MAX_OP_TEMP", Help: "The highest working temperature of the GPU, in degrees Celsius.", number: threshold(gonvml.TEMPERATURE_THRESHOLD_GPU_MAX)},
	{Name: "DCGM_FI_DEV_MEM_MAX_OP_TEMP", Help: "The highest working temperature of the memory, in degrees Celsius.", number: threshold(gonvml.TEMPERATURE_THRESHOLD_MEM_MAX)},
	{Name: "DCGM_FI_DEV_SLOWDOWN_TEMP", Help: "The temperature at which the card slows down, in degrees Celsius.", number: threshold(gonvml.TEMPERATURE_THRESHOLD_SLOWDOWN)},
	{Name: "DCGM_FI_DEV_SHUTDOWN_TEMP", Help: "The temperature at which the card shuts down, in degrees Celsius.", number: threshold(gonvml.TEMPERATURE_THRESHOLD_SHUTDOWN)},
	{Name: "DCGM_FI_DEV_GPU_TEMP_LIMIT", Help: "How much hotter the card may get before it slows down, in degrees Celsius.", number: askPart("GetMarginTemperature", gonvml.Device.GetMarginTemperature, func(m gonvml.MarginTemperature) int32 { return m.MarginTemperature })},
}

func applicationClock(kind gonvml.ClockType) query[float64] {
	return askWith("GetApplicationsClock", gonvml.Device.GetApplicationsClock, kind)
}

func highestClock(kind gonvml.ClockType) query[float64] {
	return askWith("GetMaxClockInfo", gonvml.Device.GetMaxClockInfo, kind)
}

func threshold(kind gonvml.TemperatureThresholds) query[float64] {
	return askWith("GetTemperatureThreshold", gonvml.Device.GetTemperatureThreshold, kind)
}
