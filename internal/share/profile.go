package share

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Profile is the name of a MIG profile, such as 1c.3g.40gb or 1g.10gb+me.
type Profile struct {
	Compute int // slices of the compute instance; equal to Slices unless the name starts with "Nc."
	Slices  int // slices of the GPU instance
	GB      int
	Suffix  string // "+me", "-me", "+gfx", ...
}

var profilePattern = regexp.MustCompile(
	`^(?:nvidia\.com/)?(?:mig[- ]?)?(?:([1-9]\d?)c\.)?([1-9]\d?)g\.([1-9]\d{0,3})gb([-+.][a-z][a-z0-9.,]*)?$`)

// ParseProfile reads a profile as nvidia-smi, mig-parted or Kubernetes spell it.
func ParseProfile(text string) (Profile, error) {
	parts := profilePattern.FindStringSubmatch(fold(text))
	if parts == nil {
		return Profile{}, errors.New("a MIG profile looks like 3g.40gb, 1g.10gb+me or 1c.3g.40gb")
	}
	profile := Profile{Suffix: parts[4]}
	profile.Slices, _ = strconv.Atoi(parts[2])
	profile.GB, _ = strconv.Atoi(parts[3])
	profile.Compute = profile.Slices
	if parts[1] != "" {
		profile.Compute, _ = strconv.Atoi(parts[1])
	}
	if profile.Compute > profile.Slices {
		return Profile{}, fmt.Errorf("a %dg instance has no room for %d compute slices", profile.Slices, profile.Compute)
	}
	// A Kubernetes resource name cannot hold a plus sign, so there +me is .me.
	if rest, dotted := strings.CutPrefix(profile.Suffix, "."); dotted {
		profile.Suffix = "+" + rest
	}
	return profile, nil
}

// WithCompute returns the name of a compute instance of that many slices inside p.
func (p Profile) WithCompute(slices int) Profile {
	p.Compute = slices
	return p
}

// Instance returns the name of the GPU instance that holds p.
func (p Profile) Instance() Profile { return p.WithCompute(p.Slices) }

func (p Profile) String() string {
	name := strconv.Itoa(p.Slices) + "g." + strconv.Itoa(p.GB) + "gb" + p.Suffix
	if p.Compute != p.Slices {
		return fmt.Sprintf("%dc.%s", p.Compute, name)
	}
	return name
}

// MarshalText implements encoding.TextMarshaler.
func (p Profile) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Profile) UnmarshalText(text []byte) (err error) {
	*p, err = ParseProfile(string(text))
	return err
}
