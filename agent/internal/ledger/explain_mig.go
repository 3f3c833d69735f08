package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/placement"
	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
)

// describeProfiles says why no profile of the card suits the request, and which come nearest.
func (r *room) describeProfiles(w want) *obstacle {
	memorySlices, _ := r.state.Profiles.Slices()
	var largestPart, whole gpu.Profile
	for _, profile := range r.state.Profiles {
		if profile.Size == memorySlices && profile.Name.Suffix == "" {
			whole = profile
		} else if profile.Size < memorySlices && profile.Size > largestPart.Size {
			largestPart = profile
		}
	}
	switch _, listed := r.state.Profiles.ByName(w.Share.Profile); {
	case listed && w.ComputePercent > 0:
		return blocked("gives %s less than %d%% of its compute", w.Share, w.ComputePercent)
	case w.Share.IsProfile():
		var names []string
		for _, profile := range r.state.Profiles {
			names = append(names, profile.Name.String())
		}
		return blocked("has no such profile, only %s", strings.Join(names, ", "))
	case w.Share.MemoryMiB > r.facts.UsableMiB:
		return blocked("has only %s usable", share.FormatSize(r.facts.UsableMiB))
	}
	return blocked("has no MIG profile that holds it short of the whole card: the nearest are %s (%s, %.4g) and %s or whole",
		largestPart.Name, share.FormatSize(largestPart.MemoryMiB), float64(largestPart.Size)/float64(memorySlices), whole.Name)
}

func (r *room) describeFullness(w want, taken placement.Mask, onDemand bool) *obstacle {
	if r.reserved != 0 {
		return errKept
	}
	if !onDemand {
		var names []string
		for _, in := range r.instances {
			profile, _ := r.state.Profiles.ByID(in.ProfileID)
			for _, unit := range in.Units {
				names = append(names, profile.Name.WithCompute(unit.Slices).String())
			}
		}
		slices.Sort(names)
		why := "its layout is fixed"
		if r.config.HandsOff {
			why = "hands-off forbids making one"
		}
		return blocked("has no such instance free, and %s (it has %s)", why, cmp.Or(strings.Join(slices.Compact(names), ", "), "none"))
	}
	for i := range r.instances {
		if in := &r.instances[i]; in.stuck.stops(w) {
			return &in.stuck.obstacle
		} else if r.strangerIn(in) {
			return describeStranger(r.strangers[0])
		}
	}
	memorySlices, _ := r.state.Profiles.Slices()
	return blocked("has %d of %d slices free", memorySlices-taken.Count(), memorySlices)
}
