package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrMalformed is wrapped by each error that says that some text is no receipt.
var ErrMalformed = errors.New("this is not a receipt")

// Parse is Open and Load.
func Parse(text []byte) (*Receipt, error) {
	s, err := Open(io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text))))
	if err != nil {
		return nil, err
	}
	return s.Load()
}

// Open reads all of a receipt but its events, which stay in text, and does not verify it. Layout and the order of fields
// are free, but it refuses whatever a person could read in the text that Verify would not see: unknown, repeated and
// oddly spelt fields, and trailing text. For an event's fields, it is Events that fails.
func Open(text *io.SectionReader) (*Stream, error) {
	start, end, err := findEvents(text)
	if err != nil {
		return nil, malformed(err)
	}
	rest, err := io.ReadAll(io.MultiReader(io.NewSectionReader(text, 0, start+1), io.NewSectionReader(text, end-1, text.Size()-end+1)))
	if err != nil {
		return nil, err
	}
	var r Receipt
	err = decode(rest, &r)
	// An unknown field does not stop the decoder, and another version is the better explanation of it.
	if err == nil || r.Version > Version {
		err = r.checkVersion()
	}
	if err != nil {
		return nil, malformed(err)
	}
	s := r.Stream()
	s.Events = func(each func(Entry) error) error {
		return readEvents(io.NewSectionReader(text, start, end-start), each)
	}
	return s, nil
}

func malformed(err error) error { return fmt.Errorf("%w: %.300w", ErrMalformed, err) }

// newScanner leaves the names of fields to checkNames.
func newScanner(text io.Reader) *jsontext.Decoder {
	return jsontext.NewDecoder(text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// findEvents returns where the array of events lies in text, with its brackets.
func findEvents(text *io.SectionReader) (start, end int64, _ error) {
	in := newScanner(io.NewSectionReader(text, 0, text.Size()))
	if first, err := in.ReadToken(); err != nil || first.Kind() != '{' {
		return 0, 0, errors.New("it is no JSON object")
	}
	for in.PeekKind() != '}' {
		name, err := in.ReadToken()
		if err != nil {
			return 0, 0, err
		}
		if name.String() != "events" || in.PeekKind() != '[' {
			if err := in.SkipValue(); err != nil {
				return 0, 0, err
			}
			continue
		}
		_, err = in.ReadToken()
		start = in.InputOffset() - 1
		for err == nil && in.PeekKind() != ']' {
			_, err = in.ReadValue()
		}
		if err == nil {
			_, err = in.ReadToken()
		}
		return start, in.InputOffset(), err
	}
	return 0, 0, errors.New("it has no list of events")
}

func readEvents(array io.Reader, each func(Entry) error) error {
	in := newScanner(array)
	if _, err := in.ReadToken(); err != nil {
		return malformed(err)
	}
	for in.PeekKind() != ']' {
		var e Entry
		text, err := in.ReadValue()
		if err == nil {
			err = decode(text, &e)
		}
		if err != nil {
			return malformed(err)
		}
		if err := each(e); err != nil {
			return err
		}
	}
	return nil
}

func decode[T any](text []byte, value *T) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(value); err != nil {
		return err
	}
	if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return errors.New("more text follows it")
	}
	return checkNames(text)
}

func (h *Header) checkVersion() error {
	if h.Version != Version {
		return fmt.Errorf("its format is version %d, and this grantfs reads version %d", h.Version, Version)
	}
	return nil
}

func isFieldName(name []byte) bool {
	return len(name) > 0 && !bytes.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' })
}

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
			if !isFieldName(last) || slices.ContainsFunc(names[opening(names):], same) {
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
