package driver

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

func readText(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

func readHex(path ...string) int {
	number, _ := strconv.ParseInt(readText(path...), 0, 32)
	return int(number)
}

// Detect reads the host under root.
func Detect(root string, settings Settings) Hardware {
	var found Hardware
	switch dmi := filepath.Join(root, "sys/class/dmi/id"); {
	case readText(dmi, "sys_vendor") == "Amazon EC2":
		found.Cloud, found.InstanceType = "aws", readText(dmi, "product_name")
	case readText(dmi, "chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77":
		found.Cloud = "azure"
	case readText(dmi, "sys_vendor") == "Vultr":
		found.Cloud = "vultr"
	}
	devices, _ := filepath.Glob(filepath.Join(root, "sys/bus/pci/devices/*"))
	table := slices.Concat(settings.VGPUs, known().VGPUs)
	for _, dir := range devices {
		const nvidia, vga, threeD = 0x10de, 0x0300, 0x0302
		if class := readHex(dir, "class") >> 8; readHex(dir, "vendor") != nvidia || (class != vga && class != threeD) {
			continue
		}
		device, subsystem := readHex(dir, "device"), readHex(dir, "subsystem_device")
		i := slices.IndexFunc(table, func(k KnownVGPU) bool {
			return k.Device == device && (k.Subsystem == 0 || k.Subsystem == subsystem) && (k.Cloud == "" || strings.EqualFold(k.Cloud, found.Cloud))
		})
		if i < 0 {
			found.OtherCards++
		} else {
			found.VGPUs = append(found.VGPUs, VGPU{Address: filepath.Base(dir), Name: table[i].Name})
		}
	}
	return found
}
