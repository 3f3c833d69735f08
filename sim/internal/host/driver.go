package host

import (
	"errors"
	"os"

	"github.com/fracgpu/fracgpu/sim/internal/shim"
)

const stagedLibrary = "sim/" + libraryName

// provideDriver builds the library, and installs it unless the host starts without a driver.
func (h *host) provideDriver() error {
	if err := shim.Compile(h.Path(stagedLibrary), h.Path(nvmlSocket), h.driverOnOffer().branch); err != nil {
		return err
	}
	if h.options.Driver == "none" {
		return nil
	}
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
	err := h.WriteTree()
	if linkErr := os.Link(h.Path(stagedLibrary), h.Path(libraryDir+"/"+libraryName)); !errors.Is(linkErr, os.ErrExist) {
		err = errors.Join(err, linkErr)
	}
	return err
}
