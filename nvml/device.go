package nvml

import (
	"cmp"
	"fmt"
	"slices"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Device is one card.
type Device struct {
	library *Library
	handle  gonvml.Device
	index   int
}

// UUID reads the card's UUID.
func (d *Device) UUID() (string, error) {
	uuid, result := d.handle.GetUUID()
	return uuid, check("reading the UUID", result)
}

// Reattach gets a new handle for the card, after NVML was closed or the card was reset. Its index may have changed.
func (d *Device) Reattach(card Card) error {
	var handle gonvml.Device
	var result gonvml.Return
	if card.BusID != "" {
		handle, result = d.library.nvml.DeviceGetHandleByPciBusId(card.BusID)
	} else {
		handle, result = d.library.nvml.DeviceGetHandleByUUID(card.UUID)
	}
	if result == gonvml.SUCCESS {
		d.handle = handle
	}
	return check("opening the card again", result)
}

// Describe reads what NVML knows of the card. NUMANode, Fraction and the size of unified memory come from elsewhere.
func (d *Device) Describe() (Card, error) {
	uuid, uuidErr := d.UUID()
	model, modelResult := d.handle.GetName()
	pci, pciResult := d.handle.GetPciInfo()
	memory, memoryResult := d.memory()
	major, minor, capabilityResult := d.handle.GetCudaComputeCapability()
	virtualization, virtualizationResult := d.handle.GetVirtualizationMode()
	migResult := gonvml.ERROR_NOT_SUPPORTED
	if d.library.has("nvmlDeviceGetMigMode") {
		_, _, migResult = d.handle.GetMigMode()
	}
	branch, _ := d.library.release()
	vgpu := virtualizationResult == gonvml.SUCCESS && virtualization == gonvml.GPU_VIRTUALIZATION_MODE_VGPU
	card := Card{
		Index: d.index, UUID: uuid, Model: cmp.Or(model, "NVIDIA GPU"),
		BusID: text(pci.BusId[:]), PCIDevice: uint16(pci.PciDeviceId >> 16), PCISubsystem: pci.PciSubSystemId,
		MemoryMiB: toMiB(memory.Total), UsableMiB: toMiB(memory.Total - memory.Reserved),
		UnifiedMemory: memory.Total == 0,
		// A guest on a MIG-backed vGPU reports MIG mode but cannot create instances.
		MIGCapable: migResult == gonvml.SUCCESS && !vgpu, VoltaOrNewer: major >= 7, VGPU: vgpu,
		ResetsForMIG: major < 9, DriverBranch: branch, Threads: d.threads(major, minor),
	}
	return card, cmp.Or(
		uuidErr, optional("reading the model", modelResult),
		optional("reading the PCI address", pciResult), optional("reading the memory", memoryResult),
		optional("reading the compute capability", capabilityResult),
		optional("reading the virtualization mode", virtualizationResult),
		optional("reading the MIG mode", migResult))
}

// Cores is 0 if NVML does not say.
func (d *Device) Cores() int {
	if !d.library.has("nvmlDeviceGetNumGpuCores") {
		return 0
	}
	cores, _ := d.handle.GetNumGpuCores()
	return cores
}

// threads goes from the count of cores, by the threads and the cores of one multiprocessor of that compute capability.
func (d *Device) threads(major, minor int) int {
	cores := d.Cores()
	switch {
	case major <= 8 && minor == 0:
		return cores * 2048 / 64
	case major == 7:
		return cores * 1024 / 64
	case major == 9 || major == 10:
		return cores * 2048 / 128
	}
	return cores * 1536 / 128
}

func (d *Device) memory() (gonvml.Memory_v2, gonvml.Return) {
	if d.library.has("nvmlDeviceGetMemoryInfo_v2") {
		if memory, result := d.handle.GetMemoryInfo_v2(); result == gonvml.SUCCESS {
			return memory, result
		}
	}
	memory, result := d.handle.GetMemoryInfo()
	return gonvml.Memory_v2{Total: memory.Total, Free: memory.Free, Used: memory.Used}, result
}

// FreeMiB returns how much of the card's memory is free now.
func (d *Device) FreeMiB() (int, error) {
	memory, result := d.memory()
	return toMiB(memory.Free), check("reading the free memory", result)
}

// Minor returns the N of /dev/nvidiaN. A change of MIG mode can renumber it.
func (d *Device) Minor() (int, error) {
	minor, result := d.handle.GetMinorNumber()
	if lacks(result) {
		minor = d.index // the two usually agree, and 0 would be another card's
	}
	return minor, optional("reading the minor number", result)
}

// DrivesDisplay reports whether a display server has initialised the card.
func (d *Device) DrivesDisplay() (bool, error) {
	active, result := d.handle.GetDisplayActive()
	return result == gonvml.SUCCESS && active == gonvml.FEATURE_ENABLED, optional("reading the display state", result)
}

// Links returns the bus ids at the far ends of the card's active NVLinks.
func (d *Device) Links() []string {
	var remotes []string
	for link := range gonvml.NVLINK_MAX_LINKS {
		state, result := d.handle.GetNvLinkState(link)
		if result != gonvml.SUCCESS || state != gonvml.FEATURE_ENABLED {
			continue
		}
		if remote, result := d.handle.GetNvLinkRemotePciInfo(link); result == gonvml.SUCCESS {
			remotes = append(remotes, text(remote.BusId[:]))
		}
	}
	slices.Sort(remotes)
	return slices.Compact(remotes)
}

// FabricProblem says why the card has not joined its NVSwitch fabric, or returns "". Cards before Hopper cannot tell.
func (d *Device) FabricProblem() (string, error) {
	var info gonvml.GpuFabricInfo
	result := gonvml.ERROR_FUNCTION_NOT_FOUND
	if d.library.has("nvmlDeviceGetGpuFabricInfo") {
		info, result = d.handle.GetGpuFabricInfo()
	}
	switch status := gonvml.Return(info.Status); {
	case result != gonvml.SUCCESS || info.State == gonvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
		return "", optional("reading the fabric's state", result)
	case info.State != gonvml.GPU_FABRIC_STATE_COMPLETED:
		return "it waits for the fabric manager", nil
	case status != gonvml.SUCCESS && status != gonvml.ERROR_NOT_SUPPORTED:
		return fmt.Sprintf("the fabric manager has refused it with NVML error %d", status), nil
	}
	return "", nil
}

// Unlicensed reports whether the device needs a licence and has none.
func (d *Device) Unlicensed() (bool, error) {
	if !d.library.has("nvmlDeviceGetGridLicensableFeatures_v4") {
		return false, nil
	}
	answer, result := d.handle.GetGridLicensableFeatures()
	features := answer.GridLicensableFeatures[:min(int(answer.LicensableFeaturesCount), len(answer.GridLicensableFeatures))]
	licensed := slices.ContainsFunc(features, func(f gonvml.GridLicensableFeature) bool { return f.FeatureState != 0 })
	return result == gonvml.SUCCESS && answer.IsGridLicenseSupported != 0 && !licensed, optional("reading the licence", result)
}

// Architecture names the card's architecture, or returns "" for one that is not known.
func (d *Device) Architecture() string {
	if !d.library.has("nvmlDeviceGetArchitecture") {
		return ""
	}
	architecture, _ := d.handle.GetArchitecture()
	return map[gonvml.DeviceArchitecture]string{
		gonvml.DEVICE_ARCH_PASCAL: "pascal", gonvml.DEVICE_ARCH_VOLTA: "volta", gonvml.DEVICE_ARCH_TURING: "turing", gonvml.DEVICE_ARCH_AMPERE: "ampere",
		gonvml.DEVICE_ARCH_ADA: "ada", gonvml.DEVICE_ARCH_HOPPER: "hopper", gonvml.DEVICE_ARCH_BLACKWELL: "blackwell",
	}[architecture]
}
