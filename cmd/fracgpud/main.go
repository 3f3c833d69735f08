// Command fracgpud shares out the NVIDIA GPUs of a Linux host.
package main

import (
	"os"

	"github.com/fracgpu/fracgpu/agent"
)

func main() { os.Exit(agent.Main(os.Args[1:])) }
