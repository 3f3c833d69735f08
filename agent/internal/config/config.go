// Package config reads the daemon's configuration.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/gpu"
	"github.com/fracgpu/fracgpu/internal/share"
	"github.com/fracgpu/fracgpu/internal/vgpu"
	"github.com/fracgpu/fracgpu/internal/yamlfile"
	"github.com/fracgpu/fracgpu/mig/layout"
)

// Config is the configuration file, with the files that it names. It is never changed once loaded.
type Config struct {
	Mode      Mode          `yaml:"mode"`
	HandsOff  bool          `yaml:"hands_off"`
	GPUs      []Override    `yaml:"gpus"`
	MIG       MIG           `yaml:"mig"`
	MPS       MPS           `yaml:"mps"`
	Timeslice Timeslice     `yaml:"timeslice"`
	Limiter   Limiter       `yaml:"limiter"`
	Driver    vgpu.Settings `yaml:"driver"`
	Metrics   Metrics       `yaml:"metrics"`
	Health    Health        `yaml:"health"`
	Run       Run           `yaml:"run"`
	Access    Access        `yaml:"access"`
	Policy    Policy        `yaml:"policy"`
}

// Default returns the configuration of a host with no file.
func Default() *Config {
	return &Config{
		Mode:    ModeAuto,
		MIG:     MIG{KeepWarm: lasting(5 * time.Minute)},
		MPS:     MPS{ServerOverhead: 64, MaxClients: 48},
		Limiter: LimiterAuto,
		Driver:  vgpu.DefaultSettings(),
		Metrics: Metrics{Interval: lasting(10 * time.Second), Names: PrivateNames},
		Health:  Health{RecoverAfter: lasting(5 * time.Minute), Fabric: true},
		Run:     Run{Linger: true},
		Access:  Access{AdminGroup: "fracgpu"},
		Policy:  defaultPolicy(),
	}
}

// Mode is how the operator wants a card shared.
type Mode string

// The modes.
const (
	ModeAuto      Mode = "auto"
	ModeMIG       Mode = "mig"
	ModeMPS       Mode = "mps"
	ModeTimeslice Mode = "timeslice"
	ModeWhole     Mode = "whole"
	ModeOff       Mode = "off"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mode) UnmarshalText(text []byte) error {
	return oneOf(m, text, ModeAuto, ModeMIG, ModeMPS, ModeTimeslice, ModeWhole, ModeOff)
}

func oneOf[Word ~string](into *Word, text []byte, choices ...Word) error {
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(string(choice), string(text)) {
			*into = choice
			return nil
		}
		names = append(names, string(choice))
	}
	return fmt.Errorf("%q is not one of %s", text, strings.Join(names, ", "))
}

// Override sets the mode of the cards that it matches by index, UUID, PCI address or model.
type Override struct {
	Match []string `yaml:"match" required:"true"`
	Mode  Mode     `yaml:"mode" required:"true"`
}

// Matches reports whether the override applies to the card.
func (o Override) Matches(card gpu.Card) bool {
	return slices.ContainsFunc(o.Match, func(text string) bool { return card.IsAmong(text) || card.IsModel(text) })
}

// ModeFor returns a card's mode. Of several overrides the last wins.
func (c *Config) ModeFor(card gpu.Card) Mode {
	for _, override := range slices.Backward(c.GPUs) {
		if override.Matches(card) {
			return override.Mode
		}
	}
	return c.Mode
}

// MIG is the mig section.
type MIG struct {
	Line       yamlfile.Line  `yaml:"-"`
	LayoutFile string         `yaml:"layout_file"`
	LayoutName string         `yaml:"layout"`
	KeepWarm   share.Duration `yaml:"keep_warm"`
	StopUnits  []string       `yaml:"stop_units"` // stopped while a card is reset
	Layout     layout.Layout  `yaml:"-"`
}

var serviceName = regexp.MustCompile(`^[\w:.@\\-]{1,240}\.service$`)

// Validate is called by yamlfile.
func (m MIG) Validate() error {
	if m.LayoutName != "" && m.LayoutFile == "" {
		return errors.New("layout needs layout_file")
	}
	for _, unit := range m.StopUnits {
		if !serviceName.MatchString(unit) || unit == "fracgpud.service" {
			return fmt.Errorf("stop_units: %q is not the full name of another service, such as nvidia-dcgm.service", unit)
		}
	}
	return nil
}

// MPS is the mps section.
type MPS struct {
	ServerOverhead  share.Size  `yaml:"server_overhead"`
	ContextOverhead *share.Size `yaml:"context_overhead"` // nil leaves it to the card
	MaxClients      int         `yaml:"max_clients"`
	PrivateShm      bool        `yaml:"private_shm"`
}

// Validate is called by yamlfile.
func (m MPS) Validate() error {
	if m.MaxClients < 1 || m.MaxClients > 60 {
		return errors.New("max_clients must be between 1 and 60, the most that an MPS server takes")
	}
	return nil
}

// Timeslice is the timeslice section.
type Timeslice struct {
	Replicas      int  `yaml:"replicas"`
	Oversubscribe bool `yaml:"oversubscribe"`
}

// Validate is called by yamlfile.
func (t Timeslice) Validate() error {
	if t.Replicas > maxTimeslices {
		return fmt.Errorf("replicas must be between 1 and %d, or 0 for as many as fit", maxTimeslices)
	}
	return nil
}

const maxTimeslices = 256

// Most returns how many time-slices a card may have. Their memory bounds them, unless that is oversubscribed.
func (t Timeslice) Most() int {
	if t.Oversubscribe {
		return cmp.Or(t.Replicas, 4)
	}
	return cmp.Or(t.Replicas, maxTimeslices)
}

// Limiter says which soft shares get the limiter.
type Limiter string

// The choices.
const (
	LimiterAuto   Limiter = "auto" // those on which no allocation would fail without it
	LimiterAlways Limiter = "always"
	LimiterOff    Limiter = "off"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Limiter) UnmarshalText(text []byte) error {
	return oneOf(l, text, LimiterAuto, LimiterAlways, LimiterOff)
}

// Run is the run section.
type Run struct {
	Devices []string `yaml:"devices"` // that a command may open besides its GPU's
	Linger  bool     `yaml:"linger"`  // keep a user's systemd running while they have work
}

var deviceName = regexp.MustCompile(`^(/dev/[\w.:/-]{1,200}|(char|block)-[\w.*/-]{1,200})$`)

// Validate is called by yamlfile.
func (r Run) Validate() error {
	for _, device := range r.Devices {
		switch {
		case !deviceName.MatchString(device) || path.Clean(device) != device:
			return fmt.Errorf("devices: %q is neither a path such as /dev/video0 nor a group of /proc/devices such as char-alsa", device)
		case opensOtherGPUs(device):
			return fmt.Errorf("devices: %q could open the GPUs of other leases", device)
		}
	}
	return nil
}

func opensOtherGPUs(device string) bool {
	return regexp.MustCompile(`^/dev/(nvidia(\d|-caps/)|char/)|^char-(nvidia(-caps|-frontend)?$|.*\*)`).MatchString(device)
}

// Access says who may do what. Root may always do everything.
type Access struct {
	AdminGroup string   `yaml:"admin_group"`
	Groups     []string `yaml:"groups"` // who may lease; empty means everyone
}

func lasting(d time.Duration) share.Duration { return share.Duration{Duration: d} }
