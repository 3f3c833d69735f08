package vgpu

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/internal/pci"
)

// Hardware is what PCI and DMI say of the host. No metadata service is ever asked.
type Hardware struct {
	Cloud        string // "aws", "azure", "vultr" or ""
	InstanceType string // on AWS
	VGPUs        []VGPU
	OtherCards   int
}

// VGPU is a vGPU as it shows without a driver.
type VGPU struct {
	Address, Name string
}

// Detect reads the host under root.
func Detect(root string, settings Settings) Hardware {
	var found Hardware
	dmi := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(root, "sys/class/dmi/id", name))
		return strings.TrimSpace(string(text))
	}
	switch {
	case dmi("sys_vendor") == "Amazon EC2":
		found.Cloud = "aws"
		found.InstanceType = dmi("product_name")
	case dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77":
		found.Cloud = "azure"
	case dmi("sys_vendor") == "Vultr":
		found.Cloud = "vultr"
	}
	table := slices.Concat(settings.VGPUs, known().VGPUs)
	for _, card := range pci.GPUs(root) {
		i := slices.IndexFunc(table, func(k KnownVGPU) bool { return k.matches(card, found.Cloud) })
		if i < 0 {
			found.OtherCards++
		} else {
			found.VGPUs = append(found.VGPUs, VGPU{Address: card.Address, Name: table[i].Name})
		}
	}
	return found
}

// wholeCards are the subsystem ids of the physical A10 and A16, which a cloud may pass through beside its vGPUs.
var wholeCards = []int{0x1482, 0x14a9}

func (k KnownVGPU) matches(card pci.GPU, cloud string) bool {
	switch {
	case k.Device != card.Device, k.Cloud != "" && !strings.EqualFold(k.Cloud, cloud):
		return false
	case k.Subsystem == 0:
		return !slices.Contains(wholeCards, card.Subsystem)
	}
	return k.Subsystem == card.Subsystem
}
