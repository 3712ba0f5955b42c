package conf

import (
	"bytes"
	"cmp"
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// normalizer rewrites a document so that it decodes into its Go type, and explains what does not fit in the file's own terms.
type normalizer struct {
	text []byte
	// done holds the anchors that have been checked, so that aliases cost nothing more.
	done map[typedNode]bool
}

type typedNode struct {
	node *yaml.Node
	as   reflect.Type
}

var expected = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.String: "a single value", reflect.Float64: "a number",
	reflect.Int: "a whole number", reflect.Int64: "a whole number",
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// normalize checks n, the value of key, against t, and rewrites it where YAML would read it in another way.
func (s normalizer) normalize(n *yaml.Node, t reflect.Type, key string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	target := cmp.Or(n.Alias, n)
	text, isText := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(t))
	if t == reflect.TypeFor[time.Duration]() {
		text, isText = new(Duration), true
	}
	switch kind := t.Kind(); {
	case !strings.HasPrefix(target.ShortTag(), "!!") || target.Tag == "!":
		return lineError(n, "%s: put a value that starts with ! in quotes", key)
	case isNull(target) && (isText || expected[kind] != ""):
		// Most likely a template's unset variable, and the default may allow more than was meant.
		return lineError(n, "%s has no value: give one, or remove the line for the default", key)
	case isNull(target):
		return nil
	case isText:
		return normalizeText(n, target, text, key)
	case kind == reflect.Slice && target.Kind != yaml.SequenceNode:
		if s.folded(target) {
			return lineError(n, `%s: these lines would be joined into one value: start each with "- "`, key)
		}
		item := *n
		*n = yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq", Line: n.Line, Content: []*yaml.Node{&item}}
		return s.list(n, t, key)
	case s.done[typedNode{target, t}]:
		return nil
	case kind == reflect.Slice:
		s.done[typedNode{target, t}] = true
		return s.list(target, t, key)
	case kind == reflect.Struct || kind == reflect.Map:
		s.done[typedNode{target, t}] = true
		return s.mapping(target, t, key)
	case target.Kind == yaml.ScalarNode && kind == reflect.Float64:
		return normalizeNumber[float64](n, target, key)
	case target.Kind == yaml.ScalarNode && (kind == reflect.Int || kind == reflect.Int64):
		return normalizeNumber[int64](n, target, key)
	case target.Decode(reflect.New(t).Interface()) != nil:
		return lineError(n, "%s must be %s", key, cmp.Or(expected[kind], kind.String()))
	}
	return nil
}

func normalizeText(n, target *yaml.Node, text encoding.TextUnmarshaler, key string) error {
	if target.Kind != yaml.ScalarNode {
		return lineError(n, "%s must be a single value", key)
	}
	if err := text.UnmarshalText([]byte(target.Value)); err != nil {
		return lineError(n, "%s: %w", key, err)
	}
	*n = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: n.Line, Value: target.Value}
	if d, ok := text.(*Duration); ok {
		n.Value = d.String() // a time.Duration can read this form too
	}
	return nil
}

func normalizeNumber[T int64 | float64](n, target *yaml.Node, key string) error {
	number, err := ParseNumber[T](target.Value)
	if err != nil {
		return lineError(n, "%s: %w", key, err)
	}
	*n = yaml.Node{Kind: yaml.ScalarNode, Line: n.Line, Value: fmt.Sprint(number)}
	return nil
}

// folded reports whether YAML has joined several lines into the value n.
func (s normalizer) folded(n *yaml.Node) bool {
	unquoted := n.Kind == yaml.ScalarNode && n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) == 0
	value := strings.TrimSpace(n.Value)
	return unquoted && strings.ContainsAny(value, " \n") && (strings.Contains(value, "\n") || !bytes.Contains(s.text, []byte(value)))
}

func (s normalizer) list(n *yaml.Node, t reflect.Type, key string) error {
	for _, item := range n.Content {
		if isNull(item) {
			return lineError(item, "%s has an empty item: remove it, or put it in quotes if it starts with #", key)
		}
		if err := s.normalize(item, t.Elem(), "each item of "+key); err != nil {
			return err
		}
	}
	return nil
}

func (s normalizer) mapping(n *yaml.Node, t reflect.Type, key string) error {
	if n.Kind != yaml.MappingNode {
		return lineError(n, "%s must hold lines of the form key: value", key)
	}
	known, lines := fields(t), map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := pair[0].Value, pair[1]
		if first := lines[name]; first != 0 {
			return lineError(pair[0], "the key %.60q was already given on line %d", name, first)
		}
		lines[name] = pair[0].Line
		as := known[name].Type
		switch {
		case pair[0].ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			as = reflect.SliceOf(t)
		case pair[0].ShortTag() == "!!merge":
			as = t
		case t.Kind() == reflect.Map:
			as = t.Elem()
		case as == nil:
			return lineError(pair[0], "unknown key %.60q: the keys here are %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		if err := s.normalize(value, as, name); err != nil {
			return err
		}
		if known[name].Tag.Get("conf") == "nonzero" && isZero(value, as) {
			return lineError(value, "%s cannot be empty or zero: give a value, or remove the line for the default", name)
		}
	}
	return nil
}

func isZero(n *yaml.Node, t reflect.Type) bool {
	value := reflect.New(t)
	return n.Decode(value.Interface()) == nil && value.Elem().IsZero()
}

// fields returns the field for each key of a struct.
func fields(t reflect.Type) map[string]reflect.StructField {
	known := map[string]reflect.StructField{}
	if t.Kind() != reflect.Struct {
		return known
	}
	for f := range t.Fields() {
		switch name, options, _ := strings.Cut(f.Tag.Get("yaml"), ","); {
		case options == "inline":
			maps.Copy(known, fields(f.Type))
		case f.IsExported() && name != "-":
			known[cmp.Or(name, strings.ToLower(f.Name))] = f
		}
	}
	return known
}
