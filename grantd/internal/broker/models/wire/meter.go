package wire

import (
	"bufio"
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/grantfs/grantfs/grantd/internal/broker/models/price"
)

// AllowInvalidUTF8 is for a model's text, which may end in half a character.
var AllowInvalidUTF8 = jsontext.AllowInvalidUTF8(true)

// maxReasonings is how many pieces of reasoning are noted of one reply.
const maxReasonings = 64

// Meter reads what a call used from its reply.
type Meter struct {
	// Uses counts the provider's own tools, by the names that an operator gives them.
	Uses map[string]int64
	// Sent is how many bytes of the model's output a stream has carried.
	Sent int64
	// Reasonings are the pieces of the reply that a later request may send back in place of its reasoning.
	Reasonings []Key

	tokens      price.Tokens
	shortWrites uint32
	// final means that the counts are not just those of a call's start or middle.
	final bool
}

// Complete reports whether the reply has said all that the call used. Every call has some input.
func (m *Meter) Complete() bool { return m.final && m.tokens.Input() > 0 }

// Tokens returns the counts so far. If the call asked for a long time in the cache, a write is taken to be for that time
// unless the reply says otherwise.
func (m *Meter) Tokens(longCache bool) price.Tokens {
	t := m.tokens
	if longCache {
		short := min(m.shortWrites, t.CacheWrite)
		t.CacheWrite, t.LongCacheWrite = short, t.CacheWrite-short
	}
	return t
}

// report is a whole reply, or one event of a stream, in any API.
type report struct {
	Type       string     `json:"type"`
	Usage      usage      `json:"usage"`
	Metadata   usage      `json:"usageMetadata"`
	Message    value      `json:"message"`
	Response   value      `json:"response"`
	Choices    []struct{} `json:"choices"`
	Output     value      `json:"output"`
	Item       outputItem `json:"item"`
	Candidates []struct {
		FinishReason string `json:"finishReason"`
		Grounding    struct {
			Queries []string `json:"webSearchQueries"`
		} `json:"groundingMetadata"`
	} `json:"candidates"`
}

type outputItem struct {
	Type string `json:"type"`
}

// add takes the highest of each count, since a stream's are cumulative and may leave out those that have not changed. It
// reports whether there were any.
func (m *Meter) add(r report) (reported bool) {
	for _, inner := range []value{r.Message, r.Response} {
		var wrapped report
		if inner.Kind() == '{' && json.Unmarshal(inner, &wrapped, AllowInvalidUTF8) == nil {
			wrapped.Message, wrapped.Response = nil, nil
			reported = m.add(wrapped) || reported
		}
	}
	t := highest(r.Usage.tokens(), r.Metadata.tokens())
	if r.Metadata.GeminiPrompt > 0 {
		m.tokens.Plain = 0 // Gemini says only in its last chunk how much of the input was cached
	}
	m.tokens, m.shortWrites = highest(m.tokens, t), max(m.shortWrites, r.Usage.Lifetimes.Short)

	uses := map[string]int64{}
	for name, n := range r.Usage.ServerTools {
		uses[strings.TrimSuffix(name, "_requests")] = int64(n)
	}
	var items []outputItem
	_ = json.Unmarshal(r.Output, &items, AllowInvalidUTF8) // only OpenAI's responses have them
	for _, item := range items {
		uses[item.tool()]++
	}
	if r.Type == "response.output_item.done" {
		uses[r.Item.tool()] = m.Uses[r.Item.tool()] + 1
	}
	for _, c := range r.Candidates {
		uses["web_search"] += int64(len(c.Grounding.Queries))
	}
	for name, n := range uses {
		if n > m.Uses[name] {
			if m.Uses == nil {
				m.Uses = map[string]int64{}
			}
			m.Uses[name] = n
		}
	}
	return reported || t != price.Tokens{}
}

func (i outputItem) tool() string {
	if name := providerTool(fold(i.Type)); name != "" {
		return name
	}
	return strings.TrimSuffix(i.Type, "_call")
}

// Whole reads a reply that is not a stream.
func (m *Meter) Whole(body []byte) {
	var r report
	m.final = json.Unmarshal(body, &r, AllowInvalidUTF8) == nil
	m.add(r)
	m.scan(body)
}

// Event reads the data of one event of a stream. It reports whether the event holds only usage, and whether it is the last.
func (m *Meter) Event(data []byte) (onlyUsage, last bool) {
	if string(bytes.TrimSpace(data)) == "[DONE]" {
		m.final = true
		return false, true
	}
	var r report
	if json.Unmarshal(data, &r, AllowInvalidUTF8) != nil {
		m.Sent += int64(len(data))
		return false, false
	}
	reported := m.add(r)
	if sent := m.scan(data); r.Type == "" || strings.HasSuffix(r.Type, "delta") { // OpenAI's other events repeat the deltas
		m.Sent += sent
	}
	switch r.Type {
	case "":
		onlyUsage = reported && r.Metadata.counts == counts{} && len(r.Choices) == 0
		m.final = m.final || onlyUsage
		for _, c := range r.Candidates {
			m.final = m.final || c.FinishReason != ""
		}
	case "message_delta":
		m.final = reported
	case "message_stop":
		last = true
	case "response.completed", "response.incomplete", "response.failed":
		m.final, last = reported, true
	}
	return onlyUsage, last
}

// outputMembers hold what a model generates.
var outputMembers = set("text thinking partial_json delta content reasoning reasoning_content arguments args")

// scan notes the reasoning in part of a reply, and returns the size of the model's output in it.
func (m *Meter) scan(data []byte) (size int64) {
	in := jsontext.NewDecoder(bytes.NewBuffer(data), AllowInvalidUTF8)
	for token, err := in.ReadToken(); err == nil; token, err = in.ReadToken() {
		if kind, read := in.StackIndex(in.StackDepth()); kind != '{' || read%2 == 0 {
			continue // it is not a member's name
		}
		key := fold(token.String())
		if in.PeekKind() != '"' && key != "args" {
			continue
		}
		v, _ := in.ReadValue() // the next read fails too
		switch {
		case outputMembers[key]:
			size += max(0, int64(len(v)-len(`""`)))
		case len(m.Reasonings) == maxReasonings:
		case reasoningMembers[key] || key == "data" || key == "id" && bytes.HasPrefix(v, []byte(`"rs_`)):
			if k := reasoningKey(v); !slices.Contains(m.Reasonings, k) {
				m.Reasonings = append(m.Reasonings, k)
			}
		}
	}
	return size
}

// ReadEvent returns the next server-sent event as it came, with the blank line that ends it, and its data. With an
// error, it returns what there was of an unfinished one.
func ReadEvent(from *bufio.Reader) (raw, data []byte, err error) {
	for {
		line, err := from.ReadBytes('\n')
		raw = append(raw, line...)
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = append(data, rest...)
		}
		if err != nil || len(bytes.TrimRight(line, "\r\n")) == 0 {
			return raw, data, err
		}
	}
}
