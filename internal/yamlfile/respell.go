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

// respeller copies a parsed tree into the one spelling that the library decodes: keys in the case
// of their tags, a single value as a list, and values in their plain form.
// What cannot be respelt is refused here, since the library's errors name Go types and often lack a line.
type respeller struct {
	values  int
	ignored []string // the unknown keys that were let through
}

func (r *respeller) respell(node *yaml.Node, kind reflect.Type, path []string, depth int) (*yaml.Node, error) {
	r.values++
	switch {
	case r.values > maxValues:
		return nil, fmt.Errorf("line %d: the file expands to more than %d values", node.Line, maxValues)
	case depth > maxDepth:
		return nil, fmt.Errorf("line %d: nested more than %d deep", node.Line, maxDepth)
	case node.Kind == yaml.AliasNode:
		return r.respell(node.Alias, kind, path, depth)
	case isNull(node), readsNode(kind):
		return node, nil
	case kind.Kind() == reflect.Pointer:
		return r.respell(node, kind.Elem(), path, depth)
	case isScalar(kind):
		return respellScalar(node, kind, path)
	case kind.Kind() == reflect.Slice:
		return r.list(node, kind.Elem(), path, depth)
	}
	return r.mapping(node, kind, path, depth)
}

func (r *respeller) list(node *yaml.Node, itemKind reflect.Type, path []string, depth int) (*yaml.Node, error) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = splitAtCommas(node)
	}
	list := &yaml.Node{Kind: yaml.SequenceNode, Line: node.Line}
	for _, item := range items {
		if isNull(item) {
			return nil, failAt(item, path, errors.New("the list has an empty entry"))
		}
		respelt, err := r.respell(item, itemKind, path, depth+1)
		if err != nil {
			return nil, err
		}
		list.Content = append(list.Content, respelt)
	}
	return list, nil
}

// splitAtCommas reads "a, b" as the list that it was meant to be. YAML takes it for one value.
func splitAtCommas(node *yaml.Node) []*yaml.Node {
	if node.Kind != yaml.ScalarNode || node.Style != 0 || !strings.Contains(node.Value, ",") {
		return []*yaml.Node{node}
	}
	var items []*yaml.Node
	for text := range strings.SplitSeq(node.Value, ",") {
		if item := strings.TrimSpace(text); item != "" {
			items = append(items, scalar(node, "!!str", item))
		}
	}
	if len(items) == 0 {
		return []*yaml.Node{node}
	}
	return items
}

func (r *respeller) mapping(node *yaml.Node, kind reflect.Type, path []string, depth int) (*yaml.Node, error) {
	if node.Kind != yaml.MappingNode {
		return nil, failAt(node, path, errors.New(`expected lines of the form "key: value"`))
	}
	mapping := &yaml.Node{Kind: yaml.MappingNode, Line: node.Line}
	firstLine := map[any]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if key.ShortTag() == "!!merge" {
			sources, err := r.list(value, kind, path, depth)
			if err != nil {
				return nil, err
			}
			mapping.Content = append(mapping.Content, key, sources)
			continue
		}
		written := strings.TrimSpace(key.Value)
		entry, err := entryOf(kind, written)
		if err != nil {
			return nil, failAt(key, path, err)
		}
		if entry.kind == nil {
			r.ignored = append(r.ignored, fmt.Sprintf("line %d: %s", key.Line, strings.Join(append(slices.Clip(path), written), ".")))
			continue
		}
		if line, repeated := firstLine[entry.identity]; repeated {
			return nil, failAt(key, path, fmt.Errorf("%q is already set on line %d", written, line))
		}
		firstLine[entry.identity] = key.Line
		value, err = r.respell(value, entry.kind, append(slices.Clip(path), written), depth+1)
		if err != nil {
			return nil, err
		}
		// A key with no value leaves its default, which the library would clear. In a map it names an entry.
		if !isNull(value) || kind.Kind() == reflect.Map {
			mapping.Content = append(mapping.Content, scalar(key, "!!str", entry.name), value)
		}
	}
	return mapping, nil
}

// entry is what a key stands for in a struct or a map.
type entry struct {
	name     string
	identity any          // equal for two spellings of one key
	kind     reflect.Type // of its value; nil for a key that is ignored
}

func entryOf(container reflect.Type, key string) (entry, error) {
	if container.Kind() == reflect.Map {
		identity, err := readText(key, container.Key())
		return entry{key, identity.Interface(), container.Elem()}, err
	}
	var known []string
	for field := range container.Fields() {
		name := keyOf(field)
		if name == "" {
			continue
		}
		if strings.EqualFold(name, key) {
			return entry{name, name, field.Type}, nil
		}
		known = append(known, name)
	}
	if container.Implements(reflect.TypeFor[interface{ IgnoreOtherKeys() }]()) {
		return entry{}, nil
	}
	return entry{}, fmt.Errorf("unknown key %q; the keys here are %s", key, strings.Join(known, ", "))
}

// keyOf returns a field's key, or "" for one that the file does not set.
func keyOf(field reflect.StructField) string { return strings.TrimPrefix(field.Tag.Get("yaml"), "-") }

func readsText(kind reflect.Type) bool {
	return reflect.PointerTo(kind).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func readsNode(kind reflect.Type) bool {
	return reflect.PointerTo(kind).Implements(reflect.TypeFor[yaml.Unmarshaler]())
}

func isScalar(kind reflect.Type) bool {
	return readsText(kind) || !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Slice}, kind.Kind())
}

// readText returns the value of a string, or of a type that reads itself.
func readText(text string, kind reflect.Type) (reflect.Value, error) {
	value := reflect.New(kind)
	err := scalar(&yaml.Node{}, "!!str", text).Decode(value.Interface())
	return value.Elem(), err
}

func scalar(at *yaml.Node, tag, text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Line: at.Line, Tag: tag, Value: text}
}

func respellScalar(node *yaml.Node, kind reflect.Type, path []string) (*yaml.Node, error) {
	if node.Kind != yaml.ScalarNode {
		return nil, failAt(node, path, errors.New("expected a single value, not a list or a mapping"))
	}
	tag, text, err := plainForm(strings.TrimSpace(node.Value), kind)
	if err != nil {
		return nil, failAt(node, path, err)
	}
	return scalar(node, tag, text), nil
}

// plainForm departs from YAML for numbers: none is negative, and a leading zero does not make one octal.
func plainForm(text string, kind reflect.Type) (tag, plain string, err error) {
	switch {
	case readsText(kind) || kind.Kind() == reflect.String:
		_, err := readText(text, kind)
		return "!!str", text, err
	case kind.Kind() == reflect.Bool:
		lower := strings.ToLower(text)
		if !slices.Contains([]string{"true", "yes", "on", "false", "no", "off"}, lower) {
			return "", "", fmt.Errorf("%q is not true or false", text)
		}
		return "", lower, nil
	case kind.Kind() == reflect.Int:
		digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x")
		base := 10
		if isHex {
			base = 16
		}
		number, err := strconv.ParseUint(digits, base, 31)
		if err != nil {
			return "", "", fmt.Errorf("%q is not a whole number of 0 or more", text)
		}
		return "", fmt.Sprint(number), nil
	}
	number, err := strconv.ParseFloat(text, 64)
	if err == nil && number >= 0 && number < 1e12 {
		return "", fmt.Sprint(number), nil
	}
	return "", "", fmt.Errorf("%q is not a number of 0 or more, such as 2.5", text)
}
