// Package conf is the one loader of the files that people write: grants, policies and configuration.
//
// A file is YAML or JSON. Wherever a list is expected a single value will do. Whatever would otherwise be silently
// dropped (an unknown or repeated key, a missing value, a second document) is an error with its line. So is a zero
// for a field with the tag conf:"nonzero", where it would be taken for the default.
package conf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// MaxFileSize is the most bytes that a file may have.
const MaxFileSize = 4 << 20

var (
	// starred finds a glob that YAML would take for an alias.
	starred = regexp.MustCompile(`[-:,\[] *\*`)
	tabbed  = regexp.MustCompile(`(?m)^ *\t`)
	// jsonEscape finds a surrogate pair, or an escaped backslash that would seem to start one.
	jsonEscape = regexp.MustCompile(`\\\\|\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)`)
)

type (
	// Size is a number of bytes, such as 512Mi or 512MB.
	Size = grant.Size
	// Duration is a length of time, such as 2h or 7d.
	Duration = grant.Duration
)

// Load reads the file at path into a T, whose fields are named by their yaml tags.
func Load[T any](path string) (T, error) {
	f, err := os.Open(path)
	if err != nil {
		return *new(T), err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if err != nil {
		return *new(T), err
	}
	return Decode[T](path, data)
}

// Decode is Load for a file's content. An empty file gives the zero T.
func Decode[T any](name string, data []byte) (T, error) {
	var value T
	if err := decode(data, &value); err != nil {
		return *new(T), fmt.Errorf("%s: %w", name, err)
	}
	return value, nil
}

func decode[T any](data []byte, value *T) error {
	if len(data) > MaxFileSize {
		return fmt.Errorf("the file is larger than the limit of %v", Size(MaxFileSize))
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	if json.Valid(data) {
		data = jsonEscape.ReplaceAllFunc(data, joinSurrogates)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil
		case errors.Is(err, io.EOF):
			if err := (normalizer{data, map[typedNode]bool{}}).normalize(root, reflect.TypeFor[T](), "the file"); err != nil {
				return err
			}
			return root.Decode(value)
		case err != nil && tabbed.Match(data):
			return api.WithHint(err, "indent with spaces, not tabs")
		case err != nil && starred.Match(data):
			return api.WithHint(err, "put a value that starts with * in quotes")
		case err != nil:
			return err
		case isNull(document.Content[0]):
		case root != nil:
			return lineError(&document, "a second document would be ignored: remove the ---")
		default:
			root = document.Content[0]
		}
	}
}

// joinSurrogates rewrites the one escape of JSON's that YAML lacks.
func joinSurrogates(escape []byte) []byte {
	var text string
	_ = json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) // it comes from valid JSON
	quoted := strconv.QuoteToASCII(text)
	return []byte(quoted[1 : len(quoted)-1])
}

func lineError(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", n.Line, fmt.Errorf(format, args...))
}
