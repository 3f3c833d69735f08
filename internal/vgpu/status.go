package vgpu

import "time"

// State is where the driver stands. These words are part of the API.
type State string

// The states.
const (
	NotManaged     State = "not_managed" // there is no vGPU, so the driver is the operator's business
	Ready          State = "ready"
	Installing     State = "installing"
	Failed         State = "failed"
	Blocked        State = "blocked"
	RebootRequired State = "reboot_required"
)

// Status is the state of the driver at one moment.
type Status struct {
	Hardware
	State        State
	Step, Detail string
	Version      string
	Done, Total  int64 // bytes of the download
	RetryAt      time.Time
	Log          string
}

// Probe is what NVML says.
type Probe struct {
	Answers, Unlicensed bool
}
