package place

import (
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// The search never makes such plans, so only this test shows that the check would stop them.
func TestAPlanThatHarmsALeaseFailsItsCheck(t *testing.T) {
	half := gpu.Profile{Name: share.Profile{Slices: 3}, ID: 9, MemoryMiB: 40_000, Size: 4}
	allocation := func(card string, isolation record.Isolation, instance, compute, memoryMiB int) Allocation {
		return Allocation{Lease: "a", Allocation: record.Allocation{Card: card, Isolation: isolation, Instance: instance, ComputeIndex: compute, MemoryMiB: memoryMiB}}
	}
	rules := Rules{Config: config.Default()}
	foreign := NewInstance(2, half, 4, 3)
	foreign.Stage, foreign.Foreign = record.Created, true
	cards := Cards{
		{
			Card: gpu.Card{UUID: "mig"}, State: gpu.State{Profiles: gpu.Profiles{half}}, Rules: rules, LastSerial: 2,
			Instances: record.Instances{NewInstance(1, half, 0, 1, 1), foreign}, Allocations: []Allocation{allocation("mig", record.MIG, 1, 0, 0)},
		},
		{Card: gpu.Card{UUID: "soft", UsableMiB: 20_000}, Rules: rules, Allocations: []Allocation{allocation("soft", record.MPS, 0, 0, 15_000)}},
	}
	neighbour := allocation("mig", record.MIG, 1, 1, 0)
	if err := (Plan{Admit{Allocation: neighbour}}).Check(cards); err != nil {
		t.Fatal(err)
	}
	otherUser, private := neighbour, neighbour
	otherUser.Owner, private.Private = 7, true
	for want, plan := range map[string]Plan{
		"instance is in use":  {Destroy{Card: "mig", Serial: 1}},
		"not the daemon's":    {Destroy{Card: "mig", Serial: 2}},
		"is in the way":       {Create{Card: "mig", Instance: NewInstance(3, half, 0, 3)}},
		"too few compute":     {Extend{Card: "mig", Serial: 1, Slices: 2}},
		"has another lease":   {Admit{Allocation: neighbour}, Admit{Allocation: neighbour}},
		"another user":        {Admit{Allocation: otherUser}},
		"must be alone":       {Admit{Allocation: private}},
		"both on and off":     {Admit{Allocation: allocation("mig", record.Whole, 0, 0, 0)}},
		"of another kind":     {Admit{Allocation: allocation("soft", record.Timeslice, 0, 0, 1)}},
		"too little memory":   {Admit{Allocation: allocation("soft", record.MPS, 0, 0, 5_000)}},
		"has no room to give": {End{Lease: "a"}, End{Lease: "a"}},
		"does not exist":      {Admit{Allocation: allocation("mig", record.MIG, 5, 0, 0)}},
	} {
		if err := plan.Check(cards); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if len(cards[0].Allocations) != 1 || cards[0].Allocations[0].Ending {
		t.Errorf("checking has changed the cards: %+v", cards[0])
	}
}
