package cdi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/fracgpu/fracgpu/internal/hostpath"
)

// RefreshLinkerCache adds the driver's libraries to the linker cache of a container that is being made.
// Programs such as Triton ask that cache where libcuda is. It reads the container's state as a runtime gives it to a hook.
//
// It runs the host's ldconfig, never the image's, and that changes its root to the container's before it reads anything.
func RefreshLinkerCache(state io.Reader) error {
	root, err := containerRoot(state)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(filepath.Join(root, "etc/ld.so.cache")); err != nil {
		return nil //nolint:nilerr // An image with musl, or with no C library, has no cache.
	}
	// On Ubuntu, ldconfig is a script around ldconfig.real.
	ldconfig := cmp.Or(hostpath.Program("/", "ldconfig.real"), hostpath.Program("/", "ldconfig"))
	if ldconfig == "" {
		return errors.New("this host has no ldconfig")
	}
	command := exec.Command(ldconfig, "-X", "-r", root, hostpath.MultiarchDir(), "/usr/lib64")
	command.Env = []string{}
	if said, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", ldconfig, err, said)
	}
	return nil
}

func containerRoot(state io.Reader) (string, error) {
	var container struct{ Bundle string }
	if err := json.NewDecoder(state).Decode(&container); err != nil {
		return "", fmt.Errorf("reading the container's state: %w", err)
	}
	text, err := os.ReadFile(filepath.Join(container.Bundle, "config.json"))
	if err != nil {
		return "", err
	}
	var config struct{ Root struct{ Path string } }
	if err := json.Unmarshal(text, &config); err != nil {
		return "", fmt.Errorf("reading the container's config.json: %w", err)
	}
	root := config.Root.Path
	if !filepath.IsAbs(root) {
		root = filepath.Join(container.Bundle, root)
	}
	if config.Root.Path == "" || filepath.Clean(root) == "/" {
		return "", errors.New("the container has no root of its own")
	}
	return root, nil
}
