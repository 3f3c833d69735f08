// Package hostpath holds the default places of fracgpu's files.
package hostpath

import (
	"os"
	"path/filepath"
)

// The defaults, below the root.
const (
	Config   = "/etc/fracgpu/config.yaml"
	Socket   = "/run/fracgpu/fracgpu.sock"
	StateDir = "/var/lib/fracgpu"
)

// ClientSocket returns where a client finds the daemon unless it is told otherwise.
func ClientSocket() string {
	if socket := os.Getenv("FRACGPU_SOCKET"); socket != "" {
		return socket
	}
	return filepath.Join(os.Getenv("FRACGPU_ROOT"), Socket)
}
