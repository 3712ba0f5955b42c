package models

import (
	"bufio"
	"bytes"
	"cmp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// usage has the fields of every API. Each provider fills in its own.
type usage struct {
	Prompt        uint32       `json:"prompt_tokens"`
	PromptDetails inputDetails `json:"prompt_tokens_details"`
	Completion    uint32       `json:"completion_tokens"`
	Input         uint32       `json:"input_tokens"`
	InputDetails  inputDetails `json:"input_tokens_details"`
	Output        uint32       `json:"output_tokens"`
	Total         uint32       `json:"total_tokens"`
	// Anthropic counts these two beside its input.
	CacheRead  uint32 `json:"cache_read_input_tokens"`
	CacheWrite uint32 `json:"cache_creation_input_tokens"`
}

// inputDetails are parts of OpenAI's input.
type inputDetails struct {
	CacheRead  uint32 `json:"cached_tokens"`
	CacheWrite uint32 `json:"cache_write_tokens"`
}

func (u usage) tokens() tokens {
	input, details := cmp.Or(u.Prompt, u.Input), cmp.Or(u.PromptDetails, u.InputDetails)
	written := min(details.CacheWrite, input)
	read := min(details.CacheRead, input-written)
	return tokens{
		plain: input - read - written, cacheRead: max(read, u.CacheRead), cacheWrite: max(written, u.CacheWrite),
		// Some providers count reasoning only in the total.
		output: max(u.Completion, u.Output, u.Total-min(input, u.Total)),
	}
}

// meter reads usage from a reply.
type meter struct {
	tokens tokens
	// final means that the counts are not just those of a call's start or middle.
	final bool
}

// counted reports whether the reply has said all that the call used. Every call has some input.
func (m *meter) counted() bool { return m.final && m.tokens.input() > 0 }

// add takes the highest of each count, since a stream's are cumulative and may leave out those that have not changed.
func (m *meter) add(u usage) {
	t, n := m.tokens, u.tokens()
	m.tokens = tokens{max(t.plain, n.plain), max(t.cacheRead, n.cacheRead), max(t.cacheWrite, n.cacheWrite), max(t.output, n.output)}
}

type withUsage struct {
	Usage usage `json:"usage"`
}

// A model's text may end in half a character.
var allowInvalidUTF8 = jsontext.AllowInvalidUTF8(true)

// whole reads a reply that is not a stream.
func (m *meter) whole(body []byte) {
	var reply withUsage
	m.final = json.Unmarshal(body, &reply, allowInvalidUTF8) == nil
	m.add(reply.Usage)
}

// event reads the data of one event of a stream. It reports whether the event holds only usage, and whether it is the last.
func (m *meter) event(data []byte) (onlyUsage, last bool) {
	if string(bytes.TrimSpace(data)) == "[DONE]" {
		m.final = true
		return false, true
	}
	var e struct {
		Type     string     `json:"type"`
		Choices  []struct{} `json:"choices"`
		Usage    usage      `json:"usage"`
		Message  withUsage  `json:"message"`
		Response withUsage  `json:"response"`
	}
	if json.Unmarshal(data, &e, allowInvalidUTF8) != nil {
		return false, false
	}
	u := cmp.Or(e.Usage, e.Message.Usage, e.Response.Usage)
	m.add(u)
	reported := u != usage{}
	switch e.Type {
	case "":
		onlyUsage = reported && len(e.Choices) == 0
		m.final = m.final || onlyUsage
	case "message_delta":
		m.final = reported
	case "message_stop":
		last = true
	case "response.completed", "response.incomplete", "response.failed":
		m.final, last = reported, true
	}
	return onlyUsage, last
}

// readEvent returns the next server-sent event as it came, with the blank line that ends it, and its data. With an
// error, it returns what there was of an unfinished one.
func readEvent(from *bufio.Reader) (raw, data []byte, err error) {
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
