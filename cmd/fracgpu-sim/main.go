// Command fracgpu-sim runs simulated GPU hosts, on which the real fracgpud works.
package main

import (
	"os"

	"github.com/fracgpu/fracgpu/sim"
)

func main() { os.Exit(sim.Main(os.Args)) }
