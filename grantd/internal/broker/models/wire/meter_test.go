package wire

import (
	"bufio"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/internal/broker/models/price"
)

func TestMeter(t *testing.T) {
	const start = `data: {"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":30,"cache_creation_input_tokens":7,"output_tokens":1}}}`
	for _, c := range []struct {
		name   string
		events []string
		want   price.Tokens // zero if the reply does not say
	}{
		{"cached input is part of OpenAI's", []string{
			`data:{"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10}}}`,
		}, price.Tokens{Plain: 30, CacheRead: 60, CacheWrite: 10, Output: 9}},
		{"reasoning only in the total", []string{
			`data: {"choices":[{}],"usage":{"prompt_tokens":10,"completion_tokens":2,"total_tokens":50}}`, `data: [DONE]`,
		}, price.Tokens{Plain: 10, Output: 40}},
		{"running usage, cut", []string{`data: {"choices":[{}],"usage":{"prompt_tokens":10,"completion_tokens":2}}`}, price.Tokens{}},
		{"no usage", []string{`data: {"choices":[{}],"usage":{}}`, `data: [DONE]`}, price.Tokens{}},
		{"negative usage", []string{`data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":-5}}`, `data: [DONE]`}, price.Tokens{}},
		{"usage in the model's text", []string{`data: {"choices":[{"delta":{"usage":{"prompt_tokens":1}}}]}`, `data: [DONE]`}, price.Tokens{}},
		{"an incomplete response, on two lines", []string{
			"data: {\"type\":\"response.incomplete\",\r\ndata: " + `"response":{"usage":{"input_tokens":8,"output_tokens":3,"input_tokens_details":{"cached_tokens":2}}}}`,
		}, price.Tokens{Plain: 6, CacheRead: 2, Output: 3}},
		{"Anthropic's is cumulative, with the cache beside it", []string{
			start, `data: {"type":"message_delta","usage":{"output_tokens":4}}`, `data: {"type":"message_delta","usage":{"input_tokens":null,"output_tokens":9}}`,
		}, price.Tokens{Plain: 5, CacheRead: 30, CacheWrite: 7, Output: 9}},
		{"a pass that compacts is added", []string{
			start, `data: {"type":"message_delta","usage":{"output_tokens":4,"iterations":[{"input_tokens":90,"output_tokens":20},{"input_tokens":5,"output_tokens":4}]}}`,
		}, price.Tokens{Plain: 95, CacheRead: 30, CacheWrite: 7, Output: 24}},
		{"Gemini counts thoughts apart, and the cache at the end", []string{
			`data: {"candidates":[{}],"usageMetadata":{"promptTokenCount":100}}`,
			`data: {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":3,"thoughtsTokenCount":8}}`,
		}, price.Tokens{Plain: 40, CacheRead: 60, Output: 11}},
		{"only the start", []string{start, `data: {"type":"message_stop"}`}, price.Tokens{}},
	} {
		var m Meter
		from := bufio.NewReader(strings.NewReader(strings.Join(c.events, "\r\n\r\n") + "\n\n"))
		for _, data, err := ReadEvent(from); err == nil; _, data, err = ReadEvent(from) {
			m.Event(data)
		}
		if m.Complete() != (c.want != price.Tokens{}) || m.Complete() && m.tokens != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, m, c.want)
		}
	}
}

func TestMeterCountsTheProvidersTools(t *testing.T) {
	const search = `{"type":"web_search_call"}`
	for _, events := range [][]string{
		{`{"type":"message_delta","usage":{"server_tool_use":{"web_search_requests":2}}}`},
		{`{"candidates":[{"groundingMetadata":{"webSearchQueries":["a","b"]}}]}`},
		{`{"type":"response.output_item.done","item":` + search + `}`, `{"type":"response.output_item.done","item":` + search + `}`},
		{`{"type":"response.output_item.done","item":` + search + `}`, `{"type":"response.completed","response":{"output":[` + search + `,` + search + `]}}`},
	} {
		var m Meter
		for _, event := range events {
			m.Event([]byte(event))
		}
		if m.Uses["web_search"] != 2 {
			t.Errorf("%s: got %v, want two searches", events, m.Uses)
		}
	}
}

func TestMeterCountsWhatWasSentOnce(t *testing.T) {
	var m Meter
	m.Event([]byte(`{"type":"response.output_text.delta","item_id":"msg_1","delta":"12345"}`))
	m.Event([]byte(`{"type":"response.output_text.done","text":"12345"}`))
	m.Event([]byte(`{"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"678"}}`))
	m.Event([]byte(`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"90"}}]}}]}`))
	if m.Sent != 10 {
		t.Errorf("got %d bytes, want 10", m.Sent)
	}
}
