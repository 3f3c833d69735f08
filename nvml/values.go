package nvml

import "github.com/fracgpu/fracgpu/internal/gpu"

// The values are defined in a package without cgo, so that code which never calls NVML can use them too.
type (
	// Card is what does not change about a card while the driver is loaded.
	Card = gpu.Card
	// Profile is a kind of MIG GPU instance that a card can make.
	Profile = gpu.Profile
	// Profiles is everything that one card can make.
	Profiles = gpu.Profiles
	// Sample is one round of measuring a card.
	Sample = gpu.Sample
	// Fault is an error that the driver has reported.
	Fault = gpu.Fault
)

// The answers of a card that call for a particular reaction. Test with errors.Is.
var (
	ErrNoDriver      = gpu.ErrNoDriver
	ErrNotSupported  = gpu.ErrNotSupported
	ErrNotFound      = gpu.ErrNotFound
	ErrNoPermission  = gpu.ErrNoPermission
	ErrInUse         = gpu.ErrInUse
	ErrResetRequired = gpu.ErrResetRequired
	ErrLost          = gpu.ErrLost
	ErrNotCreated    = gpu.ErrNotCreated
)
