package host

import (
	"errors"
	"os"
	"slices"

	"github.com/fracgpu/fracgpu/sim/internal/mps"
	"github.com/fracgpu/fracgpu/sim/internal/shim"
)

const stagedLibrary = "sim/" + libraryName

// provideDriver builds the library, and installs it unless the host starts without a driver.
func (h *host) provideDriver() error {
	if err := shim.Compile(h.Path(stagedLibrary), h.Path(nvmlSocket), h.driverOnOffer().branch); err != nil {
		return err
	}
	if h.options.Driver == "none" {
		// A file that cannot be loaded ends the linker's search, which would otherwise go on to a real driver.
		return h.Write(libraryDir+"/"+libraryName, "", 0o644)
	}
	h.Licensed = true
	return h.loadDriver(h.driverOnOffer().version)
}

func (h *host) driverOnOffer() driver {
	if chosen, known := drivers[h.options.Driver]; known {
		return chosen
	}
	return drivers["580"]
}

func (h *host) loadDriver(version string) error {
	h.Driver = version
	return errors.Join(h.WriteTree(), h.installLibraries(version))
}

func (h *host) installLibraries(version string) error {
	versioned := "libnvidia-ml.so." + version
	errs := []error{
		os.Symlink("fracgpu-sim", h.Path(programDir+"/"+mps.ControlProgram)),
		os.Symlink("fracgpu-sim", h.Path(programDir+"/"+mps.ServerProgram)),
		h.link(programDir + "/nvidia-smi"),
		os.Link(h.Path(stagedLibrary), h.Path(libraryDir+"/"+versioned)),
		os.Symlink(versioned, h.Path(libraryDir+"/.new")),
		os.Rename(h.Path(libraryDir+"/.new"), h.Path(libraryDir+"/"+libraryName)),
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, os.ErrExist) })...)
}
