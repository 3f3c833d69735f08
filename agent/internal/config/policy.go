package config

import (
	"errors"
	"time"
)

// Policy is the policy section.
type Policy struct {
	DefaultTTL    Duration `yaml:"default_ttl"`
	MaxTTL        Duration `yaml:"max_ttl"`
	ExpiryWarning Duration `yaml:"expiry_warning"`
	GracePeriod   Duration `yaml:"grace_period"`
	Unleased      Unleased `yaml:"unleased"`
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
		DefaultTTL:    Duration{8 * time.Hour},
		MaxTTL:        Duration{168 * time.Hour},
		ExpiryWarning: Duration{5 * time.Minute},
		GracePeriod:   Duration{10 * time.Second},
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
