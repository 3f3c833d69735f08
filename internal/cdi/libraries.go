package cdi

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fracgpu/fracgpu/internal/hostpath"
)

func (r *Registry) driverMounts(version string) []*specs.Mount {
	if version == r.version {
		return r.driver
	}
	r.version = version
	r.driver = nil
	mount := func(host, container string) {
		if !slices.ContainsFunc(r.driver, func(m *specs.Mount) bool { return m.ContainerPath == container }) {
			r.driver = append(r.driver, &specs.Mount{HostPath: host, ContainerPath: container, Options: []string{"ro", "nosuid", "nodev", "bind"}})
		}
	}
	multiarch := hostpath.MultiarchDir()
	for _, dir := range hostpath.DriverLibraryDirs() {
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
