package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Path returns where a path of the simulated host really is.
func (m *Machine) Path(path string) string { return filepath.Join(m.Root, path) }

// Write puts a file on the simulated host, with exactly that mode.
func (m *Machine) Write(path, content string, mode fs.FileMode) error {
	real := m.Path(path)
	if err := os.MkdirAll(filepath.Dir(real), 0o755); err != nil {
		return err
	}
	_ = os.Remove(real) // it may be read-only, or belong to someone else by now
	return errors.Join(os.WriteFile(real, []byte(content), mode), os.Chmod(real, mode))
}

// boot lays out afresh what does not survive a reboot.
func (m *Machine) boot() error {
	for _, dir := range []string{"dev", "proc", "sys", "run/cdi", "run/fracgpu/mps", "run/fracgpu/cards"} {
		if err := os.RemoveAll(m.Path(dir)); err != nil {
			return err
		}
	}
	return errors.Join(m.Write("proc/sys/kernel/random/boot_id", newUUID()+"\n", 0o444),
		m.Write(cgroupMount+"/cgroup.controllers", "memory pids\n", 0o444), m.WriteTree())
}

// WriteTree shows the cards in /sys and, once a driver is loaded, in /dev and /proc.
func (m *Machine) WriteTree() error {
	var errs []error
	write := func(path, content string, mode fs.FileMode) { errs = append(errs, m.Write(path, content, mode)) }
	for _, card := range m.Cards {
		dir := fmt.Sprintf("sys/bus/pci/devices/0000:%02x:00.0/", card.Bus())
		write(dir+"vendor", "0x10de\n", 0o444)
		write(dir+"device", fmt.Sprintf("0x%04x\n", card.PCIDevice), 0o444)
		write(dir+"subsystem_vendor", "0x10de\n", 0o444)
		write(dir+"subsystem_device", fmt.Sprintf("0x%04x\n", card.PCISubsystem), 0o444)
		write(dir+"class", "0x030200\n", 0o444)
		write(dir+"numa_node", fmt.Sprintln(card.NUMANode), 0o444)
		if m.Driver != "" {
			write(card.node(), "", 0o666)
		}
	}
	if m.Driver != "" {
		for _, node := range []string{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"} {
			write("dev/"+node, "", 0o666)
		}
		write("proc/devices", "Character devices:\n195 nvidia\n508 nvidia-uvm\n511 nvidia-caps\n", 0o444)
		write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  "+m.Driver+"\n", 0o444)
	}
	return errors.Join(errs...)
}

func (c *Card) node() string { return fmt.Sprintf("dev/nvidia%d", c.Minor) }

// capability is the right to use an instance: a file in /proc that names a node in /dev.
type capability struct {
	dir   string
	minor int
}

func (c capability) node() string { return fmt.Sprintf("dev/nvidia-caps/nvidia-cap%d", c.minor) }

func (in *Instance) capability() capability {
	return capability{fmt.Sprintf("proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", in.Card.Minor, in.ID), 3 + in.Card.Minor*135 + in.ID*9}
}

func (c *Compute) capability() capability {
	parent := c.Instance.capability()
	return capability{fmt.Sprintf("%s/ci%d", parent.dir, c.ID), parent.minor + 1 + c.ID}
}

// writeCapability leaves a node that exists as it is: a node outlives its instance, with the owner and mode that it was given.
func (m *Machine) writeCapability(c capability) error {
	err := m.Write(c.dir+"/access", fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: 292\nDeviceFileModify: 1\n", c.minor), 0o644)
	if _, missing := os.Stat(m.Path(c.node())); missing != nil {
		err = errors.Join(err, m.Write(c.node(), "", 0o444))
	}
	return err
}

func (m *Machine) removeCapability(c capability) { _ = os.RemoveAll(m.Path(c.dir)) }

// Nodes lists the files that a process must be able to read to use the device.
func (d Device) Nodes() []string {
	m := d.Card.machine
	nodes := []string{m.Path("dev/nvidiactl"), m.Path(d.Card.node())}
	if d.Compute != nil {
		nodes = append(nodes, m.Path(d.Compute.Instance.capability().node()), m.Path(d.Compute.capability().node()))
	}
	return nodes
}
