package yamlfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Line is the type of a struct field that receives the line at which the struct starts.
type Line int

// validate checks each struct that the file has filled, innermost first. The node is respelt.
func validate(node *yaml.Node, value reflect.Value, path []string) error {
	if isNull(node) || isScalar(value.Type()) || readsNode(value.Type()) {
		return nil
	}
	if value.Kind() == reflect.Slice {
		for i, item := range node.Content {
			if err := validate(item, value.Index(i), path); err != nil {
				return err
			}
		}
		return nil
	}
	var entries map[string]yaml.Node
	if err := node.Decode(&entries); err != nil {
		return err
	}
	if value.Kind() == reflect.Struct {
		return validateStruct(node, entries, value, path)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		key, _ := readText(name, value.Type().Key())
		if err := validate(new(entries[name]), value.MapIndex(key), append(slices.Clip(path), name)); err != nil {
			return err
		}
	}
	return nil
}

func validateStruct(node *yaml.Node, entries map[string]yaml.Node, value reflect.Value, path []string) error {
	for field, fieldValue := range value.Fields() {
		name := keyOf(field)
		child, present := entries[name]
		switch {
		case present:
			if err := validate(&child, fieldValue, append(slices.Clip(path), name)); err != nil {
				return err
			}
		case field.Tag.Get("required") != "":
			return failAt(node, path, fmt.Errorf("%q is missing", name))
		case field.Type == reflect.TypeFor[Line]():
			fieldValue.SetInt(int64(node.Line))
		}
	}
	if value.CanAddr() {
		value = value.Addr()
	}
	checked, hasCheck := value.Interface().(interface{ Validate() error })
	if !hasCheck {
		return nil
	}
	err := checked.Validate()
	if err == nil {
		return nil
	}
	// The error points at the key that its text starts with, if there is one.
	firstWord, _, _ := strings.Cut(err.Error(), " ")
	if child, present := entries[firstWord]; present {
		node = &child
	}
	return failAt(node, path, err)
}

func failAt(node *yaml.Node, path []string, err error) error {
	if len(path) == 0 {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return fmt.Errorf("line %d: %s: %w", node.Line, strings.Join(path, "."), err)
}
