package config

import (
	"errors"
	"time"

	"github.com/fracgpu/fracgpu/internal/share"
)

// Policy is the policy section.
type Policy struct {
	DefaultTTL    share.Duration `yaml:"default_ttl"`
	MaxTTL        share.Duration `yaml:"max_ttl"`
	ExpiryWarning share.Duration `yaml:"expiry_warning"`
	GracePeriod   share.Duration `yaml:"grace_period"`
	Unleased      Unleased       `yaml:"unleased"`
}

// Unleased is what becomes of a GPU process that has no lease.
type Unleased string

// The choices.
const (
	AllowUnleased Unleased = "allow"
	EndUnleased   Unleased = "end"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Unleased) UnmarshalText(text []byte) error {
	return oneOf(u, text, AllowUnleased, EndUnleased)
}

func defaultPolicy() Policy {
	return Policy{
		DefaultTTL:    lasting(8 * time.Hour),
		MaxTTL:        lasting(168 * time.Hour),
		ExpiryWarning: lasting(5 * time.Minute),
		GracePeriod:   lasting(10 * time.Second),
		Unleased:      AllowUnleased,
	}
}

// Validate is called by yamlfile.
func (p Policy) Validate() error {
	switch {
	case p.DefaultTTL.Duration == 0:
		return errors.New("default_ttl must be more than zero")
	case p.MaxTTL.Duration == 0:
		return errors.New("max_ttl must be more than zero")
	}
	return nil
}
