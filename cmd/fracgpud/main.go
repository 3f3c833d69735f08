// Command fracgpud shares out the NVIDIA GPUs of a Linux host.
package main

import (
	"os"
	"runtime/debug"

	"github.com/fracgpu/fracgpu/agent"
)

func main() {
	// The heap is small and a scrape doubles it for a moment. Go's default would then let garbage double that again.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	os.Exit(agent.Main(os.Args[1:]))
}
