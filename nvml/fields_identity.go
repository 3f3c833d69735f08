package nvml

import (
	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// identityFields say what the card is, and which modes it is in.
var identityFields = []Field{
	{Name: gpu.FieldDriverVersion, Text: true, Help: "Version of the driver."},
	{Name: "DCGM_FI_NVML_VERSION", Text: true, Help: "Version of NVML.", text: func(d *Device) (string, gonvml.Return) { return d.library.nvml.SystemGetNVMLVersion() }},
	{Name: "DCGM_FI_CUDA_DRIVER_VERSION", Help: "The driver's CUDA version: 12080 is 12.8.", number: cudaVersion},
	{Name: gpu.FieldCount, Help: "How many cards the host has."},
	{Name: gpu.FieldName, Text: true, Help: "The model."},
	{Name: "DCGM_FI_DEV_BRAND", Text: true, Help: "The brand, such as GeForce.", text: guard("GetBrand", brand)},
	{Name: gpu.FieldIndex, Help: "The card's index."},
	{Name: "DCGM_FI_DEV_SERIAL", Text: true, Help: "The board's serial number.", text: guard("GetSerial", gonvml.Device.GetSerial)},
	{Name: gpu.FieldUUID, Text: true, Help: "The card's UUID."},
	{Name: gpu.FieldMinor, Help: "The N of /dev/nvidiaN."},
	{Name: gpu.FieldBusID, Text: true, Help: "The PCI address."},
	{Name: gpu.FieldPCIID, Help: "The PCI device and vendor ids, as one number."},
	{Name: gpu.FieldPCISubsystem, Help: "The board's PCI subsystem and vendor ids, as one number."},
	{Name: "DCGM_FI_DEV_CUDA_COMPUTE_CAPABILITY", Help: "The compute capability: 65536 times the major version, plus the minor.", number: askPair("GetCudaComputeCapability", gonvml.Device.GetCudaComputeCapability, func(major, minor int) int { return major<<16 | minor })},
	{Name: "DCGM_FI_DEV_COMPUTE_MODE", Help: "0 for the default compute mode, 2 for prohibited, 3 for one process.", number: ask("GetComputeMode", gonvml.Device.GetComputeMode)},
	{Name: "DCGM_FI_DEV_PERSISTENCE_MODE", Help: "1 while persistence mode is on.", number: ask("GetPersistenceMode", gonvml.Device.GetPersistenceMode)},
	{Name: gpu.FieldMIGMode, Help: "1 while MIG is on."},
	{Name: gpu.FieldMIGSlices, Help: "How many compute slices MIG can give out."},
	{Name: "DCGM_FI_DEV_VIRTUAL_MODE", Help: "0 on bare metal, 1 when passed through, 2 for a vGPU.", number: ask("GetVirtualizationMode", gonvml.Device.GetVirtualizationMode)},
	{Name: "DCGM_FI_DEV_VBIOS_VERSION", Text: true, Help: "Version of the video BIOS.", text: guard("GetVbiosVersion", gonvml.Device.GetVbiosVersion)},
	{Name: "DCGM_FI_DEV_INFOROM_IMAGE_VER", Text: true, Help: "Version of the InfoROM's image.", text: guard("GetInforomImageVersion", gonvml.Device.GetInforomImageVersion)},
	{Name: "DCGM_FI_DEV_OEM_INFOROM_VER", Text: true, Help: "Version of the InfoROM's OEM object.", text: inforom(gonvml.INFOROM_OEM)},
	{Name: "DCGM_FI_DEV_ECC_INFOROM_VER", Text: true, Help: "Version of the InfoROM's ECC object.", text: inforom(gonvml.INFOROM_ECC)},
	{Name: "DCGM_FI_DEV_POWER_INFOROM_VER", Text: true, Help: "Version of the InfoROM's power object.", text: inforom(gonvml.INFOROM_POWER)},
	{Name: "DCGM_FI_DEV_INFOROM_CONFIG_CHECK", Help: "Checksum of the InfoROM's configuration.", number: ask("GetInforomConfigurationChecksum", gonvml.Device.GetInforomConfigurationChecksum)},
	{Name: "DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION", Help: "What the driver asks for after a fault; 0 for nothing.", values: value(gonvml.FI_DEV_GET_GPU_RECOVERY_ACTION)},
	{Name: "DCGM_FI_DEV_FABRIC_CLIQUE_ID", Help: "The card's group in an NVLink fabric.", number: askPart("GetGpuFabricInfo", gonvml.Device.GetGpuFabricInfo, func(f gonvml.GpuFabricInfo) uint32 { return f.CliqueId })},
	{Name: "DCGM_FI_DEV_PLATFORM_CHASSIS_SLOT_NUMBER", Help: "The slot of the card's tray in its rack.", number: platform(func(p gonvml.PlatformInfo) uint8 { return p.SlotNumber })},
	{Name: "DCGM_FI_DEV_PLATFORM_TRAY_INDEX", Help: "The index of the card's tray.", number: platform(func(p gonvml.PlatformInfo) uint8 { return p.TrayIndex })},
	{Name: "DCGM_FI_DEV_PLATFORM_HOST_ID", Help: "The host's index in its tray.", number: platform(func(p gonvml.PlatformInfo) uint8 { return p.HostId })},
	{Name: "DCGM_FI_DEV_PLATFORM_PEER_TYPE", Help: "What the NVLinks lead to.", number: platform(func(p gonvml.PlatformInfo) uint8 { return p.PeerType })},
	{Name: "DCGM_FI_DEV_PLATFORM_MODULE_ID", Help: "The card's index in its host.", number: platform(func(p gonvml.PlatformInfo) uint8 { return p.ModuleId })},
}

func cudaVersion(d *Device) (float64, gonvml.Return) {
	version, result := d.library.nvml.SystemGetCudaDriverVersion()
	return float64(version), result
}

// brands has DCGM's names, in the order of NVML's numbers.
var brands = []string{
	"Unknown", "Quadro", "Tesla", "NVS", "Grid", "GeForce", "Titan", "NVIDIA Virtual Applications", "NVIDIA Virtual PC", "NVIDIA Virtual Compute Server",
	"NVIDIA RTX Virtual Workstation", "NVIDIA vGaming", "Quadro RTX", "NVIDIA RTX", "NVIDIA", "GeForce RTX", "Titan RTX",
}

func brand(d gonvml.Device) (string, gonvml.Return) {
	number, result := d.GetBrand()
	if number < 0 || int(number) >= len(brands) {
		number = gonvml.BRAND_UNKNOWN
	}
	return brands[number], result
}

func inforom(object gonvml.InforomObject) query[string] {
	return guard("GetInforomVersion", func(d gonvml.Device) (string, gonvml.Return) { return d.GetInforomVersion(object) })
}

func platform(pick func(gonvml.PlatformInfo) uint8) query[float64] {
	return askPart("GetPlatformInfo", gonvml.Device.GetPlatformInfo, pick)
}
