package slurm

import (
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/internal/share"
)

var resourceSamples = map[string]want{
	"N/A":                           {},
	"gres:gpu:a100:2,gres:shard:4":  {},
	"gres:slice:1g.10gb:0":          {},
	"gres:slice:1g.10gb:2":          {"1g.10gb", 2, ""},
	"gres/slice:1g.10gb=2":          {"1g.10gb", 2, ""},
	"slice:3g.40gb":                 {"3g.40gb", 1, ""},
	"gres/slice:whole:1,gres/nic:1": {"whole", 1, ""},
	"gres:gpumem:6G":                {"6144MiB", 1, "mps"},
	"gres:gpumem:timeslice:2G":      {"2048MiB", 1, "timeslice"},
	"gres/gpumem=1500m":             {"1500MiB", 1, "mps"},
	"gres/gpumem:1048577":           {"2MiB", 1, "mps"},
}

func TestResourcesBecomeShares(t *testing.T) {
	for list, wanted := range resourceSamples {
		if got, err := parseResources(list); err != nil || got != wanted {
			t.Errorf("%s gives %v, %v; want %v", list, got, err, wanted)
		}
	}
}

func TestUnclearResourcesAreRefusedWithTheirCause(t *testing.T) {
	for list, cause := range map[string]string{
		"gres:slice:2":                        "name the profile",
		"gres:slice":                          "name the profile",
		"gres:gpumem:6":                       "give a unit",
		"gres:slice:small:1":                  "small",
		"gres:slice:1g.10gb:9P":               "too large",
		"gres:slice:1g.10gb:1,gres:gpumem:6G": "two kinds",
	} {
		if got, err := parseResources(list); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, %v; want an error with %q", list, got, err, cause)
		}
	}
}

func FuzzResources(f *testing.F) {
	for list := range resourceSamples {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		got, err := parseResources(list)
		if err != nil || got == (want{}) {
			return
		}
		if _, err := share.Parse(got.share); err != nil || got.count < 1 {
			t.Errorf("%q gives %v, which is no request: %v", list, got, err)
		}
	})
}
