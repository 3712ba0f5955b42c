package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

// ErrMalformed is wrapped by each error that says that some text is no receipt.
var ErrMalformed = errors.New("this is not a receipt")

// Parse reads a receipt, and does not verify it. Layout and the order of fields are free, but it refuses whatever a
// person could read in the text that Verify would not see: unknown, repeated and oddly spelt fields, and trailing text.
func Parse(text []byte) (*Receipt, error) {
	r := new(Receipt)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(r)
	// An unknown field does not stop the decoder, and another version is the better explanation of it.
	if err == nil || r.Version > Version {
		err = r.checkVersion()
	}
	if err == nil && len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		err = errors.New("more text follows it")
	}
	if err == nil {
		err = checkNames(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.300w", ErrMalformed, err)
	}
	return r, nil
}

func (r *Receipt) checkVersion() error {
	if r.Version != Version {
		return fmt.Errorf("its format is version %d, and this grantfs reads version %d", r.Version, Version)
	}
	return nil
}

var fieldName = regexp.MustCompile(`^[a-z0-9_]+$`)

// checkNames looks at each field's name in valid JSON, since encoding/json ignores case and lets the last of two win.
func checkNames(text []byte) error {
	var names [][]byte // those of the objects that are open, each object's after a nil
	var last []byte
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			start := i + 1
			for i++; text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			last = text[start:i]
		case '{':
			names = append(names, nil)
		case ':':
			same := func(name []byte) bool { return bytes.Equal(name, last) }
			if !fieldName.Match(last) || slices.ContainsFunc(names[opening(names):], same) {
				return fmt.Errorf("the field %.40q is repeated or oddly spelt", last)
			}
			names = append(names, last)
		case '}':
			names = names[:opening(names)]
		}
	}
	return nil
}

// opening returns the index at which the innermost open object starts.
func opening(names [][]byte) int {
	i := len(names) - 1
	for names[i] != nil {
		i--
	}
	return i
}
