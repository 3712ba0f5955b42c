package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/grantfs/grantfs/grantd/internal/broker/models/price"
)

// This json is the Go team's mirror of encoding/json/v2, which is standard from Go 1.27. Unlike encoding/json, it refuses
// a repeated key at any depth. Members are kept as they came, because the order of a schema's properties decides the
// order of a model's output.
type (
	value  = jsontext.Value
	object map[string]value
)

const (
	maxChoices = 128
	// minThinking is the least budget for thinking that Anthropic accepts.
	minThinking = 1024
	// minAnswer is the fewest output tokens for which a call is worth making.
	minAnswer = 256
)

// Request is a call's body.
type Request struct {
	Route
	// Digest is the same for calls that ask the same.
	Digest string
	// Limit is on the output tokens of each of the Choices, or 0 if the call sets none.
	Limit, Choices int64
	Streams        bool
	// UsageWanted means that the client expects a chunk of a stream that has usage and no choices.
	UsageWanted bool

	body object
	// config is Gemini's generationConfig. In the other APIs its members are the body's own.
	config object
	// thinking is Anthropic's, and thinkingBudget the part of the output that it may take.
	thinking       object
	thinkingBudget int64
}

// ignoredFields do not bear on a reply, and clients put ids in them that differ from run to run.
var ignoredFields = []string{"metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key"}

// Parse reads a body. If it fails, the request that it returns has the model's name if that could be read.
func (route Route) Parse(body []byte) (r *Request, err error) {
	r = &Request{Route: route, Choices: 1}
	r.body, err = asObject(body)
	if err != nil {
		return r, fmt.Errorf("the body: %w", err)
	}
	if r.Model == "" && (json.Unmarshal(r.body["model"], &r.Model) != nil || r.Model == "") {
		return r, errors.New("model: it must be a model's name")
	}
	digest := sha256.New()
	fmt.Fprintln(digest, r.URL().Path)
	for _, name := range slices.Sorted(maps.Keys(r.body)) {
		if !slices.Contains(ignoredFields, name) {
			fmt.Fprintln(digest, name, r.body[name])
		}
	}
	r.Digest = hex.EncodeToString(digest.Sum(nil))
	r.Streams = r.Endpoint == generateStream || string(r.body["stream"]) == "true"
	options, _ := asObject(r.body["stream_options"]) // the provider reports a malformed one
	r.UsageWanted = r.Endpoint != chat || string(options["include_usage"]) == "true"
	if r.API == Anthropic {
		r.thinking, _ = asObject(r.body["thinking"]) // likewise
		r.thinkingBudget, _ = count(r.thinking["budget_tokens"], price.MaxTokens)
	}
	return r, r.readLimits()
}

// readLimits takes the largest of the limits under any name, since providers differ in which of them counts.
func (r *Request) readLimits() (err error) {
	r.config = r.body
	if r.API == Gemini {
		r.config = object{}
		for name, v := range r.body {
			if fold(name) != "generationconfig" {
				continue
			}
			r.config, err = asObject(v)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	for name, v := range r.config {
		var n int64
		switch key := fold(name); {
		case limitNames[key]:
			n, err = count(v, price.MaxTokens)
			r.Limit = max(r.Limit, n)
		case key == "n" || key == "candidatecount":
			n, err = count(v, maxChoices)
			r.Choices = max(r.Choices, n)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

var limitNames = set("max_tokens max_completion_tokens max_output_tokens")

// MinLimit is the lowest limit on output with which the call can still be answered.
func (r *Request) MinLimit() int64 {
	if r.thinkingBudget > 0 {
		return minThinking + minAnswer
	}
	return minAnswer
}

// Outgoing returns the body for the provider, which has a limit on output and asks for usage. Chat has two names for the
// limit. OpenAI's own models refuse the older one, and Ollama ignores the newer.
func (r *Request) Outgoing(limit int64, olderName bool) []byte {
	if !r.Generates() {
		return marshal(r.body)
	}
	body, field := maps.Clone(r.config), r.limitField
	if r.Endpoint == chat && olderName {
		field = "max_tokens"
	}
	maps.DeleteFunc(body, func(name string, _ value) bool { return limitNames[fold(name)] })
	body[field] = strconv.AppendInt(nil, limit, 10)
	if r.API == Gemini {
		config := marshal(body)
		body = maps.Clone(r.body)
		maps.DeleteFunc(body, func(name string, _ value) bool { return fold(name) == "generationconfig" })
		body["generationConfig"] = config
	}
	if limit < r.Limit && r.thinkingBudget > limit-minAnswer {
		thinking := maps.Clone(r.thinking)
		thinking["budget_tokens"] = strconv.AppendInt(nil, max(minThinking, limit/2), 10)
		body["thinking"] = marshal(thinking)
	}
	if r.Streams && !r.UsageWanted {
		options, _ := asObject(body["stream_options"]) // anything else is replaced
		options["include_usage"] = value("true")
		body["stream_options"] = marshal(options)
	}
	return marshal(body)
}

// Count returns a call that asks the provider how many input tokens r has, or false if its API has none. The answer does
// not cover members that the provider's counter would refuse, whose tokens are at most uncounted.
func (r *Request) Count() (route Route, body []byte, uncounted int64, ok bool) {
	if r.counter == nil {
		return route, nil, 0, false
	}
	asked := maps.Clone(r.body)
	if r.API == Gemini {
		asked["model"] = value(strconv.Quote("models/" + r.Model))
		return Route{r.counter, r.Model}, marshal(object{"generateContentRequest": marshal(asked)}), 0, true
	}
	maps.DeleteFunc(asked, func(name string, v value) bool {
		if slices.Contains(r.counted, name) {
			return false
		}
		uncounted += int64(len(v))
		return true
	})
	return Route{r.counter, r.Model}, marshal(asked), uncounted, true
}

// Counted reads the answer to Count. It returns 0 if it cannot.
func Counted(reply []byte) int64 {
	var answer struct {
		Input uint32 `json:"input_tokens"`
		Total uint32 `json:"totalTokens"`
	}
	if json.Unmarshal(reply, &answer) != nil {
		return 0
	}
	return int64(max(answer.Input, answer.Total))
}

func marshal(o object) []byte {
	text, _ := json.Marshal(o, json.Deterministic(true)) // every value has been decoded once
	return text
}

// asObject decodes an object, less its nulls. It refuses two keys that a provider might take for one.
func asObject(v value) (object, error) {
	o := object{}
	if v.Kind() != '{' {
		return o, errors.New("it must be a JSON object")
	}
	if err := json.Unmarshal(v, &o); err != nil {
		return object{}, fmt.Errorf("it is malformed: %.200w", err)
	}
	spellings := map[string]string{}
	for name, v := range o {
		if other, taken := spellings[fold(name)]; taken {
			return object{}, fmt.Errorf("its keys %.60q and %.60q could be read as one", min(name, other), max(name, other))
		}
		spellings[fold(name)] = name
		if v.Kind() == 'n' {
			delete(o, name)
		}
	}
	return o, nil
}

// count refuses 0 and -1, by which some providers mean no limit.
func count(v value, most int64) (n int64, err error) {
	if json.Unmarshal(v, &n) != nil || n < 1 || n > most {
		return 0, fmt.Errorf("it must be a whole number from 1 to %d", most)
	}
	return n, nil
}
