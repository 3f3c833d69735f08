package gpu

// Readings are measured values by the name of their DCGM field. What a device cannot measure is absent.
type Readings map[string]float64

// The fields that the daemon itself acts on, or works out.
const (
	FieldUtilization  = "DCGM_FI_DEV_GPU_UTIL"
	FieldEngineActive = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
	FieldTemperature  = "DCGM_FI_DEV_GPU_TEMP"
	FieldPower        = "DCGM_FI_DEV_POWER_USAGE"
	FieldMemoryTotal  = "DCGM_FI_DEV_FB_TOTAL"
	FieldMemoryFree   = "DCGM_FI_DEV_FB_FREE"
	FieldMemoryUsed   = "DCGM_FI_DEV_FB_USED"
	FieldXid          = "DCGM_FI_DEV_XID_ERRORS"
	FieldLicence      = "DCGM_FI_DEV_VGPU_LICENSE_STATUS"
)

// Sample is one round of measuring a card. It is never changed once made.
type Sample struct {
	Card      Readings
	Instances map[int]Readings // by GPU instance id
	// Processes holds the part of the time that each pid computed. It is nil where that cannot be measured.
	Processes  map[int]float64
	NeedsReset bool
}

// Fault is an error that the driver has reported.
type Fault struct {
	Xid      int // 0 for an uncorrectable ECC error
	Instance int // the GPU instance's id, or -1 for the whole card
}
