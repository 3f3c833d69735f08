// Package layout reads the fixed MIG layouts of an nvidia-mig-parted file.
package layout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/yamlfile"
)

const maxDevices = 64 // of one profile on one card

type file struct {
	Version string            `yaml:"version" required:"true"`
	Layouts map[string][]rule `yaml:"mig-configs" required:"true"`
}

func (f file) Validate() error {
	if !strings.EqualFold(f.Version, "v1") {
		return fmt.Errorf("version is %q; only v1 is known", f.Version)
	}
	return nil
}

// Layout is one named entry of mig-configs.
type Layout struct{ rules []rule }

// Rule is the shape of the cards that it selects.
type Rule struct{ entry rule }

// Enabled reports whether the cards have MIG on.
func (r *Rule) Enabled() bool { return r.entry.Enabled }

type rule struct {
	Filter   []board               `yaml:"device-filter"`
	Cards    []cardIndex           `yaml:"devices" required:"true"`
	Enabled  bool                  `yaml:"mig-enabled" required:"true"`
	Profiles map[share.Profile]int `yaml:"mig-devices"`
}

// Validate is called by yamlfile.
func (r rule) Validate() error {
	for profile, count := range r.Profiles {
		if !r.Enabled && count > 0 {
			return errors.New("mig-devices needs mig-enabled: true")
		}
		if count > maxDevices {
			return fmt.Errorf("mig-devices asks for %d of %s; no card holds that many", count, profile)
		}
	}
	return nil
}

// board is one entry of a device-filter: device and vendor run together, as in 0x20B710DE,
// and after a colon perhaps the same of the subsystem. An empty text stands for no filter.
type board struct {
	id, subsystem uint32
	hasSubsystem  bool
}

func (b *board) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return nil
	}
	device, subsystem, hasSubsystem := strings.Cut(string(text), ":")
	id, err := strconv.ParseUint(strings.TrimSpace(device), 0, 32)
	var subsystemID uint64
	if err == nil && hasSubsystem {
		subsystemID, err = strconv.ParseUint(strings.TrimSpace(subsystem), 0, 32)
	}
	if err != nil || id <= 0xffff {
		return fmt.Errorf("%q is not a PCI device and vendor id such as 0x20B710DE, or one with a subsystem such as 0x20B710DE:0x153210DE", text)
	}
	*b = board{uint32(id), uint32(subsystemID), hasSubsystem}
	return nil
}

func (r rule) letsThrough(card gpu.Card) bool {
	if len(r.Filter) == 0 || slices.Equal(r.Filter, []board{{}}) {
		return true
	}
	return slices.ContainsFunc(r.Filter, func(b board) bool {
		return b.id == card.PCIID() && (!b.hasSubsystem || b.subsystem == card.PCISubsystem)
	})
}

type cardIndex int

const allCards cardIndex = -1

func (i *cardIndex) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "all") {
		*i = allCards
		return nil
	}
	number, err := strconv.ParseUint(string(text), 10, 16)
	if err != nil {
		return fmt.Errorf("%q is not \"all\" or a card's index", text)
	}
	*i = cardIndex(number)
	return nil
}

// Parse reads the layout of that name. The name may be empty when the file holds only one.
func Parse(content []byte, name string) (Layout, error) {
	var parsed file
	if err := yamlfile.Decode(content, &parsed); err != nil {
		return Layout{}, err
	}
	names := slices.Sorted(maps.Keys(parsed.Layouts))
	if exact, found := parsed.Layouts[name]; found {
		return Layout{exact}, nil
	}
	for _, candidate := range names {
		if strings.EqualFold(candidate, name) || (name == "" && len(names) == 1) {
			return Layout{parsed.Layouts[candidate]}, nil
		}
	}
	return Layout{}, fmt.Errorf("it has no layout %q; set mig.layout to one of %s", name, strings.Join(names, ", "))
}

// For returns the rule for a card, or nil. mig-parted applies rules in order, so the last match wins.
func (l Layout) For(card gpu.Card) *Rule {
	for _, entry := range slices.Backward(l.rules) {
		if entry.letsThrough(card) && (slices.Contains(entry.Cards, allCards) || slices.Contains(entry.Cards, cardIndex(card.Index))) {
			return &Rule{entry}
		}
	}
	return nil
}

// Instance is one GPU instance of a layout, with the slice counts of its compute instances, largest first.
type Instance struct {
	Profile  gpu.Profile
	Computes []int
}

// Instances packs the rule's devices into the GPU instances of a card with those profiles.
func (r *Rule) Instances(profiles gpu.Profiles) ([]Instance, error) {
	names := slices.SortedFunc(maps.Keys(r.entry.Profiles), func(a, b share.Profile) int {
		return cmp.Or(cmp.Compare(b.Compute, a.Compute), cmp.Compare(a.String(), b.String()))
	})
	var instances []Instance
	made := map[int]int{}
	for _, name := range names {
		profile, known := profiles.ByName(name)
		for range r.entry.Profiles[name] {
			if !known {
				return nil, fmt.Errorf("the card has no profile %s", name)
			}
			i := slices.IndexFunc(instances, func(in Instance) bool {
				used := name.Compute
				for _, count := range in.Computes {
					used += count
				}
				return in.Profile.ID == profile.ID && used <= name.Slices
			})
			if i < 0 {
				made[profile.ID]++
				if made[profile.ID] > profile.Max {
					return nil, fmt.Errorf("the card holds at most %d of %s", profile.Max, profile.Name)
				}
				i = len(instances)
				instances = append(instances, Instance{Profile: profile})
			}
			instances[i].Computes = append(instances[i].Computes, name.Compute)
		}
	}
	return instances, nil
}
