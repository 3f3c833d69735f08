// Package spec reads the descriptions of simulated cards.
package spec

import (
	"embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/yamlfile"
)

const (
	maxCards  = 128
	maxSlices = 32
)

//go:embed cards/*.yaml
var builtIn embed.FS

// Card is one model of card.
type Card struct {
	Name         string       `yaml:"name" required:"true"`
	PCIDevice    int          `yaml:"pci_device" required:"true"`
	PCISubsystem int          `yaml:"pci_subsystem"`
	Architecture Architecture `yaml:"architecture" required:"true"`
	MemoryMiB    int          `yaml:"memory_mib" required:"true"`
	ReservedMiB  int          `yaml:"reserved_mib"`
	Cores        int          `yaml:"cores"`       // without a figure, NVML gives none
	ContextMiB   int          `yaml:"context_mib"` // what a CUDA context takes on the whole card
	NVLink       string       `yaml:"nvlink"`      // "switch", "pairs" or none
	VGPU         bool         `yaml:"vgpu"`
	InstanceType string       `yaml:"instance_type"` // what EC2 calls a machine with it
	MIG          []Profile    `yaml:"mig"`
	// UnifiedMemory means that the card has no memory of its own. MemoryMiB is then the host's.
	UnifiedMemory bool `yaml:"unified_memory"`
}

// Profile is one kind of GPU instance.
type Profile struct {
	Name      share.Profile `yaml:"name" required:"true"`
	Enum      int           `yaml:"enum" required:"true"`
	ID        int           `yaml:"id" required:"true"`
	MemoryMiB int           `yaml:"memory_mib" required:"true"`
	SMs       int           `yaml:"sms" required:"true"`
	Max       int           `yaml:"max" required:"true"`
	Starts    []int         `yaml:"starts" required:"true"`
	Size      int           `yaml:"size" required:"true"`
	// PlainSMs, when set, is all that compute profile 0 gets; profile 7 then has the full count.
	PlainSMs int `yaml:"plain_sms"`
}

// Architecture has the values of NVML's enum.
type Architecture int

// The architectures.
const (
	Pascal Architecture = iota + 4
	Volta
	Turing
	Ampere
	Ada
	Hopper
	Blackwell
)

var architectures = []string{"pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell"}

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Architecture) UnmarshalText(text []byte) error {
	i := slices.Index(architectures, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("%q is not one of %s", text, strings.Join(architectures, ", "))
	}
	*a = Pascal + Architecture(i)
	return nil
}

// ComputeCapability returns the CUDA compute capability of a typical card of the architecture.
func (a Architecture) ComputeCapability() (major, minor int) {
	capability := []int{60, 70, 75, 80, 89, 90, 100}[a-Pascal]
	return capability / 10, capability % 10
}

// Validate is called by yamlfile.
func (c Card) Validate() error {
	switch {
	case c.MemoryMiB == 0 || c.ReservedMiB >= c.MemoryMiB:
		return errors.New("memory_mib must be more than zero, and more than reserved_mib")
	case c.PCIDevice > 0xffff || c.PCISubsystem > 0xffff:
		return errors.New("pci_device and pci_subsystem have four hex digits, such as 0x20b7")
	case !slices.Contains([]string{"", "switch", "pairs"}, strings.ToLower(c.NVLink)):
		return errors.New("nvlink is switch or pairs")
	}
	for i, profile := range c.MIG {
		if slices.ContainsFunc(c.MIG[:i], func(p Profile) bool { return p.ID == profile.ID || p.Enum == profile.Enum || p.Name == profile.Name }) {
			return fmt.Errorf("mig profile %s repeats the name, enum or id of an earlier one", profile.Name)
		}
	}
	return nil
}

// Validate is called by yamlfile.
func (p Profile) Validate() error {
	if p.Size == 0 || p.Max == 0 || p.SMs == 0 || p.MemoryMiB == 0 || len(p.Starts) == 0 {
		return errors.New("size, max, sms and memory_mib must be more than zero, and starts not empty")
	}
	if slices.Max(p.Starts)+p.Size > maxSlices {
		return fmt.Errorf("starts reach past the limit of %d slices", maxSlices)
	}
	return nil
}

// Parse reads one card's description.
func Parse(content []byte) (*Card, error) {
	card := &Card{}
	if err := yamlfile.Decode(content, card); err != nil {
		return nil, err
	}
	card.NVLink = strings.ToLower(card.NVLink)
	if card.ReservedMiB == 0 {
		card.ReservedMiB = min(448, card.MemoryMiB/16)
	}
	return card, nil
}

// Names lists the built-in cards.
func Names() []string {
	entries, _ := builtIn.ReadDir("cards")
	var names []string
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	return names
}

// Load returns a built-in card, or the one in a file.
func Load(name string) (*Card, error) {
	var content []byte
	var err error
	if i := slices.IndexFunc(Names(), func(known string) bool { return strings.EqualFold(known, name) }); i >= 0 {
		content, err = builtIn.ReadFile("cards/" + Names()[i] + ".yaml")
	} else if strings.ContainsAny(name, "/.") {
		content, err = yamlfile.Read(name)
	} else {
		err = fmt.Errorf("unknown card %q; give a YAML file or one of %s", name, strings.Join(Names(), ", "))
	}
	if err != nil {
		return nil, err
	}
	card, err := Parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return card, nil
}

var countPattern = regexp.MustCompile(`^(\d{1,9}) ?[xX] ?(.+)$`)

// LoadAll reads a list such as "8xA100-80GB,1xL4". The list "none" is a host without cards.
func LoadAll(list string) ([]*Card, error) {
	var cards []*Card
	if strings.EqualFold(list, "none") {
		return nil, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		count, name := 1, strings.TrimSpace(item)
		if parts := countPattern.FindStringSubmatch(name); parts != nil {
			count, _ = strconv.Atoi(parts[1])
			name = parts[2]
		}
		if len(cards)+count > maxCards {
			return nil, fmt.Errorf("a simulated host has at most %d cards", maxCards)
		}
		card, err := Load(name)
		if err != nil {
			return nil, err
		}
		cards = append(cards, slices.Repeat([]*Card{card}, count)...)
	}
	return cards, nil
}
