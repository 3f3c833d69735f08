package driver

import (
	"path/filepath"
	"slices"
	"strings"
)

// packageCommand is one run of the package manager.
type packageCommand struct {
	argv     []string
	optional bool // the driver can be installed even if it fails
}

func (c packageCommand) String() string { return strings.Join(c.argv, " ") }

// packageCommands returns what installs the missing build packages; nothing when none is missing.
// The package managers install all or nothing, so each package that a distribution may lack has a command of its own.
func (h host) packageCommands() ([]packageCommand, error) {
	required, optional := h.missingPackages()
	var commands []packageCommand
	var install []string
	switch {
	case len(required)+len(optional) == 0:
		return nil, nil
	case h.find("apt-get") != "":
		// One unreachable repository fails the update, so only the install decides.
		commands = append(commands, packageCommand{argv: []string{"apt-get", "update"}, optional: true})
		// A new cloud machine is often still updating itself, and holds the lock.
		install = []string{"apt-get", "install", "-y", "-o", "DPkg::Lock::Timeout=300"}
	case h.find("dnf") != "":
		install = []string{"dnf", "install", "-y"}
	case len(required) == 0:
		return nil, nil
	default:
		return nil, blocked("install %s, and run `fracgpuctl driver install`; neither apt nor dnf is here to do it", strings.Join(required, ", "))
	}
	if len(required) > 0 {
		commands = append(commands, packageCommand{argv: slices.Concat(install, required)})
	}
	for _, name := range optional {
		commands = append(commands, packageCommand{argv: slices.Concat(install, []string{name}), optional: true})
	}
	return commands, nil
}

func (h host) missingPackages() (required, optional []string) {
	for _, program := range []string{"gcc", "make"} {
		if h.find(program) == "" {
			required = append(required, program)
		}
	}
	headers, extraModules := h.kernelPackages()
	modules := filepath.Join("lib/modules", h.kernel())
	if !h.exists(filepath.Join(modules, "build")) {
		required = append(required, headers)
	}
	// RHEL and Rocky have dkms only in EPEL. Without it the installer is run again after a kernel upgrade.
	if h.find("dkms") == "" {
		optional = append(optional, "dkms")
	}
	// Cloud images leave out kernel modules that the driver's own may depend on.
	if !h.exists(filepath.Join(modules, "kernel/drivers/gpu/drm")) {
		optional = append(optional, extraModules)
	}
	return required, optional
}

// kernelPackages names the packages with the running kernel's headers, and with its less common modules.
func (h host) kernelPackages() (headers, extraModules string) {
	release := h.kernel()
	if h.find("apt-get") != "" {
		return "linux-headers-" + release, "linux-modules-extra-" + release
	}
	// Amazon Linux 2023 puts the series into the name of every kernel after its first, 6.1.
	name := "kernel"
	if parts := strings.Split(release, "."); strings.Contains(release, ".amzn2023.") && !strings.HasPrefix(release, "6.1.") {
		name += parts[0] + "." + parts[1]
	}
	return name + "-devel-" + release, name + "-modules-extra-" + release
}
