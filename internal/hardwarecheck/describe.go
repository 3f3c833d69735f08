package hardwarecheck

import (
	"fmt"
	"strings"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/nvml"
)

// describeCards writes each model of card in the simulator's format.
func describeCards() (string, error) {
	library, err := nvml.Open()
	if err != nil {
		return "", err
	}
	defer library.Close()
	count, err := library.Count()
	text := "in the simulator's format:"
	for index := range count {
		device, err := library.Device(index)
		if err != nil {
			return "", err
		}
		card, err := device.Describe()
		var profiles gpu.Profiles
		if err == nil && card.MIGCapable {
			profiles, err = device.Profiles(card.MemoryMiB)
		}
		if err != nil {
			return "", err
		}
		one := fmt.Sprintf("\n---\nname: %s\npci_device: 0x%04x\narchitecture: %s\nmemory_mib: %d\nreserved_mib: %d\ncores: %d\nvgpu: %t\nmig:",
			card.Model, card.PCIDevice, device.Architecture(), card.MemoryMiB, card.MemoryMiB-card.UsableMiB, device.Cores(), card.VGPU)
		for _, p := range profiles {
			one += fmt.Sprintf("\n  - {name: %s, enum: %d, id: %d, memory_mib: %d, sms: %d, max: %d, starts: %s, size: %d}",
				p.Name, p.Enum, p.ID, p.MemoryMiB, p.SMs, p.Max, strings.ReplaceAll(fmt.Sprint(p.Starts), " ", ", "), p.Size)
		}
		if !strings.Contains(text, one) {
			text += one
		}
	}
	return text, err
}
