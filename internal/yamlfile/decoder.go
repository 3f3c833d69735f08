package yamlfile

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Line is the type of a struct field that receives the line at which the struct starts.
type Line int

// decoder walks the parsed tree itself, because the library's errors name Go types,
// and carry no line when they come from a type's own unmarshaler.
type decoder struct{ values int }

func failAt(node *yaml.Node, path []string, err error) error {
	if len(path) == 0 {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return fmt.Errorf("line %d: %s: %w", node.Line, strings.Join(path, "."), err)
}

func (d *decoder) resolve(node *yaml.Node, depth int) (*yaml.Node, error) {
	if d.values++; d.values > maxValues {
		return nil, fmt.Errorf("line %d: the file expands to more than %d values", node.Line, maxValues)
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: nested more than %d deep", node.Line, maxDepth)
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias, nil
	}
	return node, nil
}

func (d *decoder) value(node *yaml.Node, into reflect.Value, path []string) error {
	node, err := d.resolve(node, len(path))
	if err != nil || isNull(node) {
		return err
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	if _, readsItself := into.Addr().Interface().(encoding.TextUnmarshaler); !readsItself {
		switch into.Kind() {
		case reflect.Struct:
			return d.structure(node, into, path)
		case reflect.Map:
			return d.mapping(node, into, path)
		case reflect.Slice:
			return d.list(node, into, path)
		}
	}
	if node.Kind != yaml.ScalarNode {
		return failAt(node, path, errors.New("expected a single value, not a list or a mapping"))
	}
	if err := setScalar(strings.TrimSpace(node.Value), into); err != nil {
		return failAt(node, path, err)
	}
	return nil
}

func setScalar(text string, into reflect.Value) error {
	if reader, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return reader.UnmarshalText([]byte(text))
	}
	switch into.Kind() {
	case reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
		if !yes && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(text)) {
			return fmt.Errorf("%q is not true or false", text)
		}
		into.SetBool(yes)
	case reflect.Int:
		digits, base := strings.ToLower(text), 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = hex, 16
		}
		number, err := strconv.ParseUint(digits, base, 31)
		if err != nil {
			return fmt.Errorf("%q is not a whole number of 0 or more", text)
		}
		into.SetInt(int64(number))
	case reflect.Float64:
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || !(number >= 0 && number < 1e12) {
			return fmt.Errorf("%q is not a number of 0 or more, such as 2.5", text)
		}
		into.SetFloat(number)
	default:
		into.SetString(text)
	}
	return nil
}

func (d *decoder) list(node *yaml.Node, into reflect.Value, path []string) error {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if isNull(item) {
			return failAt(item, path, errors.New("the list has an empty entry"))
		}
		if err := d.value(item, into.Index(i), path); err != nil {
			return err
		}
	}
	return nil
}

type entry struct {
	key, value *yaml.Node
	merged     bool // came through "<<", so the mapping's own key of that name wins
}

// entries returns a mapping's own entries, followed by the merged ones.
func (d *decoder) entries(node *yaml.Node, path []string, depth int) ([]entry, error) {
	node, err := d.resolve(node, depth)
	if err != nil {
		return nil, err
	}
	if node.Kind != yaml.MappingNode {
		return nil, failAt(node, path, errors.New(`expected lines of the form "key: value"`))
	}
	var own, merged []entry
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].ShortTag() != "!!merge" {
			own = append(own, entry{pair[0], pair[1], depth > 0})
			d.values++
			continue
		}
		sources := []*yaml.Node{pair[1]}
		if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		for _, source := range sources {
			more, err := d.entries(source, path, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	return append(own, merged...), nil
}

// eachEntry visits each entry once, by the identity that identify gives its key.
func (d *decoder) eachEntry(node *yaml.Node, path []string,
	identify func(key string) (any, error), visit func(identity any, value *yaml.Node, path []string) error,
) error {
	entries, err := d.entries(node, path, 0)
	if err != nil {
		return err
	}
	firstLine := map[any]int{}
	for _, e := range entries {
		key := strings.TrimSpace(e.key.Value)
		identity, err := identify(key)
		if err != nil {
			return failAt(e.key, path, err)
		}
		if line, repeated := firstLine[identity]; repeated {
			if e.merged {
				continue
			}
			return failAt(e.key, path, fmt.Errorf("%q is already set on line %d", key, line))
		}
		firstLine[identity] = e.key.Line
		if err := visit(identity, e.value, append(slices.Clip(path), key)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) mapping(node *yaml.Node, into reflect.Value, path []string) error {
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	return d.eachEntry(node, path, func(text string) (any, error) {
		key := reflect.New(into.Type().Key()).Elem()
		err := setScalar(text, key)
		return key.Interface(), err
	}, func(key any, value *yaml.Node, path []string) error {
		element := reflect.New(into.Type().Elem()).Elem()
		if preset := into.MapIndex(reflect.ValueOf(key)); preset.IsValid() {
			element.Set(preset)
		}
		err := d.value(value, element, path)
		into.SetMapIndex(reflect.ValueOf(key), element)
		return err
	})
}

func (d *decoder) structure(node *yaml.Node, into reflect.Value, path []string) error {
	fields := map[string]reflect.Value{}
	var known, missing []string
	for i := range into.NumField() {
		name, option, _ := strings.Cut(into.Type().Field(i).Tag.Get("yaml"), ",")
		if into.Field(i).Type() == reflect.TypeFor[Line]() {
			into.Field(i).SetInt(int64(node.Line))
		} else if name != "" {
			fields[name], known = into.Field(i), append(known, name)
		}
		if option == "required" {
			missing = append(missing, name)
		}
	}
	err := d.eachEntry(node, path, func(key string) (any, error) {
		if i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 {
			return known[i], nil
		}
		if _, lenient := into.Interface().(interface{ IgnoreOtherKeys() }); lenient {
			return key, nil
		}
		return nil, fmt.Errorf("unknown key %q; the keys here are %s", key, strings.Join(known, ", "))
	}, func(name any, value *yaml.Node, path []string) error {
		if !fields[name.(string)].IsValid() {
			return nil
		}
		missing = slices.DeleteFunc(missing, func(required string) bool { return required == name && !isNull(value) })
		return d.value(value, fields[name.(string)], path)
	})
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return failAt(node, path, fmt.Errorf("%q is missing", missing[0]))
	}
	if checked, ok := into.Addr().Interface().(interface{ Validate() error }); ok {
		if err := checked.Validate(); err != nil {
			return failAt(keyNode(node, err), path, err)
		}
	}
	return nil
}

// keyNode points a validation error at the key that its text starts with, if there is one.
func keyNode(mapping *yaml.Node, err error) *yaml.Node {
	first, _, _ := strings.Cut(err.Error(), " ")
	for pair := range slices.Chunk(mapping.Content, 2) {
		if strings.EqualFold(pair[0].Value, first) {
			return pair[0]
		}
	}
	return mapping
}
