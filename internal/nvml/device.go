package nvml

import (
	"cmp"
	"math"
	"slices"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// Device is one card.
type Device struct {
	library *Library
	handle  gonvml.Device
	index   int
}

// Describe reads what NVML knows of the card. NUMANode and Fraction come from elsewhere.
func (d *Device) Describe() (gpu.Card, error) {
	uuid, uuidResult := d.handle.GetUUID()
	model, modelResult := d.handle.GetName()
	pci, pciResult := d.handle.GetPciInfo()
	memory, memoryErr := d.memory(d.handle)
	major, _, capabilityResult := d.handle.GetCudaComputeCapability()
	virtualization, virtualizationResult := d.handle.GetVirtualizationMode()
	migResult := gonvml.ERROR_NOT_SUPPORTED
	if d.library.has("nvmlDeviceGetMigMode") {
		_, _, migResult = d.handle.GetMigMode()
	}
	vgpu := virtualizationResult == gonvml.SUCCESS && virtualization == gonvml.GPU_VIRTUALIZATION_MODE_VGPU
	card := gpu.Card{
		Index: d.index, UUID: uuid, Model: model,
		BusID: text(pci.BusId[:]), PCIDevice: uint16(pci.PciDeviceId >> 16),
		MemoryMiB: toMiB(memory.Total), UsableMiB: toMiB(memory.Total - memory.Reserved),
		// A guest on a MIG-backed vGPU reports MIG mode but cannot create instances.
		MIGCapable: migResult == gonvml.SUCCESS && !vgpu, VoltaOrNewer: major >= 7, VGPU: vgpu,
	}
	return card, cmp.Or(
		check("reading the UUID", uuidResult), check("reading the model", modelResult),
		optional("reading the PCI address", pciResult), memoryErr,
		optional("reading the compute capability", capabilityResult),
		optional("reading the virtualization mode", virtualizationResult),
		optional("reading the MIG mode", migResult))
}

func (d *Device) memory(handle gonvml.Device) (gonvml.Memory_v2, error) {
	if d.library.has("nvmlDeviceGetMemoryInfo_v2") {
		if memory, result := handle.GetMemoryInfo_v2(); result == gonvml.SUCCESS {
			return memory, nil
		}
	}
	memory, result := handle.GetMemoryInfo()
	return gonvml.Memory_v2{Total: memory.Total, Free: memory.Free, Used: memory.Used}, check("reading the memory", result)
}

// Minor returns the N of /dev/nvidiaN. A change of MIG mode can renumber it.
func (d *Device) Minor() (int, error) {
	minor, result := d.handle.GetMinorNumber()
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

// Context is a process's hold on the card.
type Context struct {
	PID       int
	MemoryMiB int
	Place     Place // meaningful with MIG on
	ViaMPS    bool
	Graphics  bool
}

// Contexts merges the driver's three lists: MPS clients, other compute processes and graphics.
func (d *Device) Contexts() ([]Context, error) { return d.contexts(true) }

// PlainContexts lists only the compute processes that are no MPS clients. An MPS server is one.
func (d *Device) PlainContexts() ([]Context, error) { return d.contexts(false) }

func (d *Device) contexts(all bool) ([]Context, error) {
	lists := []struct {
		symbol           string
		read             func() ([]gonvml.ProcessInfo, gonvml.Return)
		viaMPS, graphics bool
	}{
		{"nvmlDeviceGetMPSComputeRunningProcesses", d.handle.GetMPSComputeRunningProcesses, true, false},
		{"nvmlDeviceGetComputeRunningProcesses", d.handle.GetComputeRunningProcesses, false, false},
		{"nvmlDeviceGetGraphicsRunningProcesses", d.handle.GetGraphicsRunningProcesses, false, true},
	}
	var contexts []Context
	for _, list := range lists {
		if (!all && (list.viaMPS || list.graphics)) || (!d.library.has(list.symbol) && !d.library.has(list.symbol+"_v3")) {
			continue
		}
		processes, result := list.read()
		if result == gonvml.ERROR_NOT_SUPPORTED {
			continue
		}
		// Not being allowed to see the processes must not pass for an empty card.
		if err := check("listing processes", result); err != nil {
			return nil, err
		}
		for _, process := range processes {
			context := Context{
				PID: int(process.Pid), ViaMPS: list.viaMPS, Graphics: list.graphics,
				Place: Place{int(process.GpuInstanceId), int(process.ComputeInstanceId)},
			}
			if process.UsedGpuMemory != math.MaxUint64 { // NVML's "not available"
				context.MemoryMiB = toMiB(process.UsedGpuMemory)
			}
			// A process that both computes and draws is on two lists with the same memory.
			if !slices.ContainsFunc(contexts, func(c Context) bool { return c.PID == context.PID && c.Place == context.Place }) {
				contexts = append(contexts, context)
			}
		}
	}
	return contexts, nil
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
