package yamlfile

import (
	"errors"
	"fmt"
	"strings"
)

// OtherKeys, embedded in a struct, lets DecodeForeign pass over the keys that the struct lacks.
type OtherKeys struct{}

// IgnoreOtherKeys marks the struct.
func (OtherKeys) IgnoreOtherKeys() {}

// ConfigMapEntries returns the entries of a Kubernetes ConfigMap, or nil for a file that is no Kubernetes object.
func ConfigMapEntries(content []byte) (map[string]string, error) {
	var object struct {
		OtherKeys
		Kind string            `yaml:"kind"`
		Data map[string]string `yaml:"data"`
	}
	_, err := DecodeForeign(content, &object)
	switch {
	case err != nil || object.Kind == "":
		return nil, err
	case !strings.EqualFold(object.Kind, "ConfigMap"):
		return nil, fmt.Errorf("its kind is %q, and only a ConfigMap has entries", object.Kind)
	case len(object.Data) == 0:
		return nil, errors.New("the ConfigMap has no data")
	}
	return object.Data, nil
}
