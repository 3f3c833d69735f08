// Package pci lists the NVIDIA GPUs that sysfs shows, whether or not a driver works with them.
package pci

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// GPU is one PCI function.
type GPU struct {
	Address           string // as sysfs spells it: 0000:31:00.0
	Device, Subsystem int
	Driver            string // the kernel driver that has it, or ""
}

// Address turns NVML's spelling of a bus id, which has a domain of eight digits, into that of sysfs.
func Address(busID string) string {
	if domain, _, _ := strings.Cut(busID, ":"); len(domain) == 8 {
		busID = strings.TrimPrefix(busID, "0000")
	}
	return strings.ToLower(busID)
}

// Dir returns a device's folder in the sysfs under root.
func Dir(root, busID string) string {
	return filepath.Join(root, "sys/bus/pci/devices", Address(busID))
}

// GPUs lists those of the host under root.
func GPUs(root string) []GPU {
	const nvidia, vga, threeD = 0x10de, 0x0300, 0x0302
	var found []GPU
	dirs, _ := filepath.Glob(Dir(root, "*"))
	for _, dir := range dirs {
		if vendor, _ := readNumber(dir, "vendor"); vendor != nvidia {
			continue
		}
		if class, _ := readNumber(dir, "class"); class>>8 != vga && class>>8 != threeD {
			continue
		}
		card := GPU{Address: filepath.Base(dir)}
		card.Device, _ = readNumber(dir, "device")
		card.Subsystem, _ = readNumber(dir, "subsystem_device")
		if driver, err := os.Readlink(filepath.Join(dir, "driver")); err == nil {
			card.Driver = filepath.Base(driver)
		}
		found = append(found, card)
	}
	return found
}

// NUMANode returns a device's node, or -1 when the host does not say.
func NUMANode(root, busID string) int {
	node, err := readNumber(Dir(root, busID), "numa_node")
	if err != nil {
		return -1
	}
	return node
}

func readNumber(dir, name string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseInt(strings.TrimSpace(string(text)), 0, 32)
	return int(number), err
}
