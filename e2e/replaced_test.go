package e2e

import (
	"fmt"
	"testing"
)

// A cloud machine that is stopped and started has the same disk and another card.
func TestLeasesMoveToAReplacedCard(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ model, share, isolation string }{
		{"A100-80GB", "3g.40gb", "mig"}, {"L4", "0.25", "mps"}, {"L4", "0.25", "timeslice"}, {"L4", "whole", "any"}, {"L4-3Q", "whole", "any"},
	} {
		t.Run(c.model+" "+c.isolation, func(t *testing.T) {
			const stateFile = "/var/lib/fracgpu/state.db"
			before, after := startHost(t, "--gpus", c.model), startHost(t, "--gpus", c.model)
			before.run("fracgpuctl", "lease", c.share, "--isolation", c.isolation)
			held := before.leases()[0]
			before.run("fracgpu-sim", "inject", "kill-daemon")
			after.run("fracgpu-sim", "inject", "kill-daemon")
			after.run("cp", before.getenv("FRACGPU_ROOT")+stateFile, after.getenv("FRACGPU_ROOT")+stateFile)
			after.run("fracgpu-sim", "inject", "restart-daemon")
			card := after.hardware().GPUs[0].UUID
			eventually(t, func() error {
				moved := after.leases()[0]
				if moved.GetId() != held.GetId() || moved.GetState() != "active" || moved.GetDevices()[0].GetGpuUuid() != card {
					return fmt.Errorf("%v has become %v", held, moved)
				}
				return nil
			})
		})
	}
}
