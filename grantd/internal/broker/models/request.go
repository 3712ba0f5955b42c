package models

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"
)

// This json is the Go team's mirror of encoding/json/v2, which is standard from Go 1.27. Unlike encoding/json, it refuses
// a repeated key at any depth. Members are kept as they came, because the order of a schema's properties decides the
// order of a model's output.
type (
	value  = jsontext.Value
	object map[string]value
)

// request is a call's body, and what it says about the call's cost.
type request struct {
	*endpoint
	body  object
	model string
	// digest is the same for calls that ask the same.
	digest string
	// limit is on the output tokens of each of the choices, or 0 if the call sets none.
	limit, choices int64
	// textTokens is the most tokens that the body can make as text.
	textTokens int64
	// opaque means that the body's length says nothing about its tokens, as with an image or a PDF.
	opaque      bool
	longCache   bool
	usageWanted bool
}

// ignoredFields are the fields that do not bear on a reply, and in which clients put ids that differ from run to run.
var ignoredFields = []string{"metadata", "user", "safety_identifier", "prompt_cache_key"}

// parse checks a body. If it fails, the request it returns has the model's name if that could be read.
func (e *endpoint) parse(body []byte) (*request, error) {
	r := &request{endpoint: e, choices: 1}
	var err error
	r.body, err = asObject(body)
	if err != nil {
		return r, fmt.Errorf("the body: %w", err)
	}
	if model(r, r.body["model"]) != nil || r.model == "" {
		return r, errors.New("model: it must be a model's name")
	}
	digest := sha256.New()
	fmt.Fprintln(digest, e.path)
	for _, name := range slices.Sorted(maps.Keys(r.body)) {
		check, known := e.fields[name]
		if !known {
			return r, fmt.Errorf("%.60s: %w", name, errUnbounded)
		}
		if err := check(r, r.body[name]); err != nil {
			return r, fmt.Errorf("%s: %w", name, err)
		}
		if !slices.Contains(ignoredFields, name) {
			fmt.Fprintln(digest, name, r.body[name])
		}
	}
	r.digest = hex.EncodeToString(digest.Sum(nil))
	text, err := json.Marshal(r.body) // this undoes needless escapes
	// A token is at least a byte, but some tokenizers first expand characters. A provider may also expand a schema.
	r.textTokens = int64(max(len(text), len(norm.NFKC.Bytes(text))))
	r.opaque = r.opaque || bytes.Contains(text, []byte(`"$ref"`))
	return r, err
}

// outgoing returns the body for the provider, which has a limit on output and asks for usage.
func (r *request) outgoing(p Price) ([]byte, error) {
	body := maps.Clone(r.body)
	if r.generates() && r.limit == 0 {
		body[r.limitField] = strconv.AppendInt(nil, p.MaxOutput, 10)
	}
	if r.endpoint == chat && string(body["stream"]) == "true" && !r.usageWanted {
		options, _ := asObject(body["stream_options"]) // parse has checked them, if there are any
		options["include_usage"] = value("true")
		var err error
		body["stream_options"], err = json.Marshal(options)
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(body, json.Deterministic(true))
}

// asObject decodes an object, less its nulls. It refuses a key that a provider which ignores case might take for another.
func asObject(v value) (object, error) {
	o := object{}
	if v.Kind() != '{' {
		return o, errors.New("it must be a JSON object")
	}
	if err := json.Unmarshal(v, &o); err != nil {
		return o, fmt.Errorf("it is malformed: %.200w", err)
	}
	for name, v := range o {
		if strings.ContainsFunc(name, func(r rune) bool { return r > 'z' || 'A' <= r && r <= 'Z' }) {
			return o, fmt.Errorf("its key %.60q must be in lower case", name)
		}
		if v.Kind() == 'n' {
			delete(o, name)
		}
	}
	return o, nil
}

// A check notes what a value means for the cost of a request, or says why it is refused.
type check func(*request, value) error

var errUnbounded = errors.New("grantd does not pass this on, as it cannot bound what it costs or reaches")

// each checks the items of an array.
func each(item check) check {
	return func(r *request, v value) error {
		if v.Kind() != '[' {
			return errors.New("it must be an array")
		}
		// One at a time, or millions of tiny items would take many times their size.
		items := jsontext.NewDecoder(bytes.NewBuffer(v))
		_, err := items.ReadToken()
		for i := 0; err == nil && items.PeekKind() != ']'; i++ {
			v, err = items.ReadValue()
			if err == nil {
				err = item(r, v)
			}
			if err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
		return err
	}
}

// member checks one member of an object, if it is there.
func member(name string, next check) check {
	return func(r *request, v value) error {
		o, err := asObject(v)
		if err != nil || o[name] == nil {
			return err
		}
		if err := next(r, o[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// oneOf accepts the strings given. One that ends in * stands for all that start so.
func oneOf(patterns ...string) check {
	return func(_ *request, v value) error {
		var s string
		if json.Unmarshal(v, &s) == nil && slices.ContainsFunc(patterns, func(pattern string) bool {
			start, wild := strings.CutSuffix(pattern, "*")
			return s == pattern || wild && strings.HasPrefix(s, start)
		}) {
			return nil
		}
		return fmt.Errorf("%.60s: %w", v, errUnbounded)
	}
}

func off(_ *request, v value) error {
	if string(v) != "false" {
		return errUnbounded
	}
	return nil
}

func model(r *request, v value) error { return json.Unmarshal(v, &r.model) }

func usageWanted(r *request, v value) error { return json.Unmarshal(v, &r.usageWanted) }

// limit takes the larger of chat's two limits, since providers differ in which of them counts.
func limit(r *request, v value) error {
	n, err := count(v, maxTokens)
	r.limit = max(r.limit, n)
	return err
}

func choices(r *request, v value) (err error) {
	r.choices, err = count(v, maxChoices)
	return err
}

// count refuses 0 and -1, by which some providers mean no limit.
func count(v value, most int64) (n int64, err error) {
	if json.Unmarshal(v, &n) != nil || n < 1 || n > most {
		return 0, fmt.Errorf("it must be a whole number from 1 to %d", most)
	}
	return n, nil
}
