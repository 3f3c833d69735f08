// Package cdi publishes each lease as a device of the Container Device Interface.
//
// NVIDIA's own generator relies on hook programs of its container toolkit. These specs need none:
// each library is mounted under its soname, in the folders that the dynamic linker searches anyway.
package cdi

import (
	"cmp"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fracgpu/fracgpu/internal/acl"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

const (
	kind       = "fracgpu.io/lease"
	filePrefix = "fracgpu-lease-"
)

// BareSuffix after a name gives the device without the lease's variables, which would overwrite those of a container's other leases.
const BareSuffix = ".bare"

// Name returns what a container runtime is given for a lease.
func Name(lease string) string { return kind + "=" + lease }

// Device is what a container needs to use a lease.
type Device struct {
	Lease         string
	UID           int
	DriverVersion string
	Nodes         []gpu.Node
	Folders       []string // shared with the container, at the same path
	Env           map[string]string
}

// Registry is the host's folder of specs. It is not safe for concurrent use.
type Registry struct {
	Root string

	version string
	driver  []*specs.Mount
}

func (r *Registry) path(lease string) string {
	return filepath.Join(r.Root, "run/cdi", filePrefix+lease+".json")
}

// Publish writes the lease's spec. Only root can change it, since runtimes act on it as root.
// Only the holder can read it besides, since it has the lease's key.
func (r *Registry) Publish(device Device) error {
	edits := specs.ContainerEdits{Mounts: slices.Clone(r.driverMounts(device.DriverVersion))}
	for _, name := range slices.Sorted(maps.Keys(device.Env)) {
		edits.Env = append(edits.Env, name+"="+device.Env[name])
	}
	edits.Env = append(edits.Env, "NVIDIA_VISIBLE_DEVICES=void") // or NVIDIA's runtime adds every card that the image asks for
	mode := os.FileMode(0o666)
	for _, node := range device.Nodes {
		edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{
			Path: node.Path, Type: "c", Major: int64(node.Major), Minor: int64(node.Minor), FileMode: &mode, Permissions: "rw",
		})
	}
	for _, folder := range device.Folders {
		edits.Mounts = append(edits.Mounts, &specs.Mount{HostPath: folder, ContainerPath: folder, Options: []string{"rw", "nosuid", "nodev", "bind"}})
	}
	bare := edits
	bare.Env = edits.Env[len(edits.Env)-1:]
	devices := []specs.Device{{Name: device.Lease, ContainerEdits: edits}, {Name: device.Lease + BareSuffix, ContainerEdits: bare}}
	// 0.5.0 is the first version in which a name may start with a digit.
	text, err := json.Marshal(specs.Spec{Version: "0.5.0", Kind: kind, Devices: devices})
	if err != nil {
		return err
	}
	path := r.path(device.Lease)
	draft := path + ".new" // runtimes read only *.json and *.yaml
	if err = os.WriteFile(draft, text, 0o600); errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(draft, text, 0o600))
	}
	if err != nil {
		return fmt.Errorf("writing the CDI spec: %w", err)
	}
	// Where the access list cannot be set, root's runtimes can still read it.
	return cmp.Or(acl.Restrict(draft, acl.Read|acl.Write, acl.Read, []int{device.UID}), os.Rename(draft, path))
}

// Withdraw removes a lease's spec.
func (r *Registry) Withdraw(lease string) { _ = os.Remove(r.path(lease)) }

// WithdrawExcept removes the specs that an earlier daemon left of leases that are gone.
func (r *Registry) WithdrawExcept(live map[string]bool) {
	entries, _ := os.ReadDir(filepath.Dir(r.path("")))
	for _, entry := range entries {
		if name, ours := strings.CutPrefix(entry.Name(), filePrefix); ours && !live[strings.TrimSuffix(name, ".json")] {
			_ = os.Remove(filepath.Join(filepath.Dir(r.path("")), entry.Name()))
		}
	}
}

func (r *Registry) driverMounts(version string) []*specs.Mount {
	if version == r.version {
		return r.driver
	}
	r.version, r.driver = version, nil
	mount := func(host, container string) {
		if !slices.ContainsFunc(r.driver, func(m *specs.Mount) bool { return m.ContainerPath == container }) {
			r.driver = append(r.driver, &specs.Mount{HostPath: host, ContainerPath: container, Options: []string{"ro", "nosuid", "nodev", "bind"}})
		}
	}
	multiarch := "/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu"
	for _, dir := range []string{multiarch, multiarch + "/nvidia/current", "/usr/lib64", "/usr/lib"} {
		for _, pattern := range []string{"lib*.so." + version, "libnvidia-nvvm70.so.*"} {
			libraries, _ := filepath.Glob(filepath.Join(r.Root, dir, pattern))
			for _, library := range libraries {
				for _, name := range linkNames(library) {
					mount(library, multiarch+"/"+name) // Debian and Ubuntu images
					mount(library, "/usr/lib64/"+name) // the others
				}
			}
		}
	}
	if smi := filepath.Join(r.Root, "usr/bin/nvidia-smi"); fileExists(smi) {
		mount(smi, "/usr/bin/nvidia-smi")
	}
	return r.driver
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// linkNames returns the names under which programs ask for a 64-bit library.
func linkNames(library string) []string {
	file, err := elf.Open(library)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.DynString(elf.DT_SONAME)
	switch {
	case file.Class != elf.ELFCLASS64:
		return nil
	case len(names) == 0:
		return []string{filepath.Base(library)}
	case names[0] == "libcuda.so.1":
		return append(names, "libcuda.so") // compilers such as Triton link against it at run time
	}
	return names
}
