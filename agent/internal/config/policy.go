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
}

func defaultPolicy() Policy {
	return Policy{
		DefaultTTL:    Duration{8 * time.Hour},
		MaxTTL:        Duration{168 * time.Hour},
		ExpiryWarning: Duration{5 * time.Minute},
		GracePeriod:   Duration{10 * time.Second},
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
