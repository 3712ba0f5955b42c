package models

import (
	"bufio"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

// said returns a body with one message of the given parts.
func said(parts string) string {
	return `{"model":"m","max_tokens":10,"messages":[{"role":"user","content":[` + parts + `]}]}`
}

func TestWhatCannotBeBoundedIsRefused(t *testing.T) {
	for _, c := range []struct {
		e          *endpoint
		body, want string
	}{
		{chat, ``, "must be a JSON object"},
		{chat, `{"model":"m"} {"model":"n"}`, "malformed"},
		{chat, `{"messages":[]}`, "model:"},
		{chat, `{"model":"m","model":"dear"}`, "duplicate"},
		{chat, `{"model":"m","\u006dodel":"dear"}`, "duplicate"},
		{chat, `{"model":"m","Model":"dear"}`, "lower case"},
		{chat, `{"model":"m","max_tokens":1,"max_to\u212aens":9999}`, "lower case"},
		{chat, `{"model":"m","max_tokens":-1}`, "whole number"},
		{chat, `{"model":"m","max_tokens":0}`, "whole number"},
		{chat, `{"model":"m","max_tokens":"9"}`, "whole number"},
		{chat, `{"model":"m","max_tokens":1e18}`, "whole number"},
		{chat, `{"model":"m","n":129}`, "whole number"},
		{chat, `{"model":"m","best_of":9}`, "best_of"},
		{chat, `{"model":"m","prediction":{}}`, "prediction"},
		{chat, `{"model":"m","web_search_options":{}}`, "web_search_options"},
		{chat, `{"model":"m","modalities":["text","audio"]}`, "audio"},
		{chat, `{"model":"m","service_tier":"priority"}`, "priority"},
		{chat, `{"model":"m","messages":[{"role":"assistant","audio":{"id":"a"}}]}`, "audio"},
		{chat, said(`{"type":"text","type":"image_url"}`), "duplicate"},
		{chat, said(`{"type":"text","Type":"image_url"}`), "lower case"},
		{chat, said(`{"type":"image_url","image_url":{"url":"https://a.example/data:"}}`), "data: URL"},
		{chat, said(`{"type":"file","file":{"file_id":"f"}}`), "file_id"},
		{chat, said(`{"type":"file","file":{"file_data":"https://a.example/"}}`), "data: URL"},
		{chat, said(`{"type":"input_audio"}`), "input_audio"},
		{chat, said(`{"video_url":"https://a.example/v"}`), "video_url"},
		{chat, said(`{"type":"text","text":"","audio_url":{"url":"https://a.example/a"}}`), "audio_url"},
		{chat, said(`{"input_audio":{"data":"AA"}}`), "input_audio"},
		{chat, said(`{"type":"file","file":{"file_data":"https\u003a//a.example/"}}`), "data: URL"},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"name":"f"},"google_search":{}}]}`, "tools: item 0: google_search"},
		{chat, `{"model":"m","tools":[{"url_context":null}]}`, "url_context"},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"name":"f","code_execution":true}}]}`, "function: code_execution"},
		{chat, `{"model":"m","functions":[{"google_search":{}}]}`, "functions: item 0: google_search"},
		{responses, `{"model":"m","input":[{"role":"user","content":[{"video_url":"https://a.example/v"}]}]}`, "video_url"},
		{messages, `{"model":"m","tools":[{"name":"f","input_schema":{},"google_search":{}}]}`, "google_search"},
		{chat, said(strings.Repeat("[", 20) + strings.Repeat("]", 20)), "too deeply"},
		{responses, `{"model":"m","previous_response_id":"r"}`, "previous_response_id"},
		{responses, `{"model":"m","conversation":"c"}`, "conversation"},
		{responses, `{"model":"m","prompt":{"id":"p"}}`, "prompt"},
		{responses, `{"model":"m","background":true}`, "background"},
		{responses, `{"model":"m","reasoning":{"mode":"pro"}}`, "pro"},
		{responses, `{"model":"m","input":[{"id":"msg_1"}]}`, "stored item"},
		{responses, `{"model":"m","input":[{"type":"item_reference","id":"msg_1"}]}`, "item_reference"},
		{responses, `{"model":"m","input":[{"type":"function_call_output","output":[{"type":"input_file","file_url":"u"}]}]}`, "file_url"},
		{responses, `{"model":"m","input":[{"role":"user","content":[{"type":"input_image","image_url":"http://a.example"}]}]}`, "data: URL"},
		{responses, `{"model":"m","tools":[{"type":"function"},{"type":"mcp"}]}`, `tools: item 1: type: "mcp"`},
		{responses, `{"model":"m","tool_choice":{"type":"web_search_preview"}}`, "web_search_preview"},
		{embeddings, `{"model":"m","input":[{"image":"http://a.example"}]}`, "input"},
		{messages, `{"model":"m","tools":[{"type":"web_fetch_20250910"}]}`, "web_fetch"},
		{messages, `{"model":"m","mcp_servers":[]}`, "mcp_servers"},
		{messages, `{"model":"m","fallbacks":[{"model":"dear"}]}`, "fallbacks"},
		{messages, `{"model":"m","speed":"fast"}`, "fast"},
		{messages, `{"model":"m","context_management":{"edits":[{"type":"compact_20260112"}]}}`, "compact"},
		{messages, said(`{"type":"tool_result","content":[{"type":"image","source":{"type":"file","file_id":"f"}}]}`), "file_id"},
		{countTokens, said(`{"type":"document","source":{"type":"url","url":"https://a.example"}}`), `"url"`},
	} {
		if _, err := c.e.parse([]byte(c.body)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s: got %v, want an error with %s", c.e.path, c.body, err, c.want)
		}
	}
}

// At these prices an input token costs 1 millionth of a dollar, or 2 or 3 if written to the cache, and an output token 100.
func testPrice(t *testing.T) Price {
	p, err := conf.Decode[Price]("price", []byte(`{input: 1, cache_read: 0.1, cache_write: 2, long_cache_write: 3, output: 100, context: 50000, max_output: 700}`))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestBound(t *testing.T) {
	const asText, window = -1, 50000
	long := strings.Repeat("x", 60000)
	for _, c := range []struct {
		e                   *endpoint
		body                string
		input, rate, output int
	}{
		{chat, `{"model":"m"}`, asText, 2, 700},
		{chat, `{"model":"m","n":3}`, asText, 2, 2100},
		{chat, `{"model":"m","max_tokens":5,"max_completion_tokens":9000,"n":2}`, asText, 2, 18000},
		{chat, `{"model":"m","max_tokens":9000,"max_completion_tokens":5}`, asText, 2, 9000},
		{chat, `{"model":"m","max_tokens":null}`, len(`{"model":"m"}`) + preamble, 2, 700},
		{chat, said(`{"type":"text","text":"` + long + `"}`), window, 2, 10},
		{chat, said(`{"type":"text","text":"\ufdfa"}`), len(said(`{"type":"text","text":""}`)) + 33 + preamble, 2, 10},
		{chat, said(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}`), window, 2, 10},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"parameters":{"\u0024ref":"#"}}}]}`, window, 2, 700},
		{chat, `{"model":"m","functions":[{"name":"f","parameters":{"properties":{"google_search":{},"video_url":{}}}}]}`, asText, 2, 700},
		{chat, `{"model":"m","messages":[{"role":"assistant","audio":null,"prefix":true,"reasoning_content":"","tool_calls":[]}]}`, asText, 2, 700},
		{responses, `{"model":"m","input":"hi","prompt_cache_options":{"ttl":"12h"}}`, asText, 3, 700},
		{responses, `{"model":"m","input":[{"type":"reasoning","id":"rs_1","summary":[]}]}`, window, 2, 700},
		{embeddings, `{"model":"m","input":["` + long + `",[1,2]]}`, asText, 2, 0},
		{messages, said(`{"type":"tool_use","id":"t","input":{"URL":"https://a.example","file_id":1}}`), asText, 2, 10},
		{messages, said(`{"type":"text","cache_control":{"type":"ephemeral","ttl":"1h"}}`), asText, 3, 10},
		{messages, said(`{"type":"document","source":{"type":"base64","data":"AA"}}`), window, 2, 10},
		{messages, said(`{"type":"thinking","signature":"AA"}`), window, 2, 10},
		{messages, `{"model":"m","tools":[{"type":"bash_20250124"}]}`, window, 2, 700},
		{countTokens, `{"model":"m"}`, 0, 0, 0},
	} {
		req, err := c.e.parse([]byte(c.body))
		if err != nil {
			t.Errorf("%.200s: %v", c.body, err)
			continue
		}
		if c.input == asText {
			c.input = len(c.body) + preamble
		}
		if _, got, err := testPrice(t).quote(req); err != nil || got != grant.Money(c.input*c.rate+c.output*100) {
			t.Errorf("%.200s: the bound is %d (%v), want %d input tokens at %d and %d output tokens", c.body, got, err, c.input, c.rate, c.output)
		}
	}
}

func TestOutgoingIsLimitedAndKeepsTheOrderOfSchemas(t *testing.T) {
	req, err := chat.parse([]byte(`{"model":"m","stream":true,"stream_options":{"include_usage":false},"response_format":{"z":1.0,"a":2},"audio":null}`))
	if err != nil {
		t.Fatal(err)
	}
	got, err := req.outgoing(testPrice(t))
	const want = `{"max_completion_tokens":700,"model":"m","response_format":{"z":1.0,"a":2},"stream":true,"stream_options":{"include_usage":true}}`
	if string(got) != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}

func TestMeter(t *testing.T) {
	const start = `data: {"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":30,"cache_creation_input_tokens":7,"output_tokens":1}}}`
	for _, c := range []struct {
		name   string
		events []string
		want   tokens // zero if the reply does not say
	}{
		{"cached input is part of OpenAI's", []string{
			`data:{"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10}}}`,
		}, tokens{30, 60, 10, 9}},
		{"reasoning only in the total", []string{
			`data: {"choices":[{}],"usage":{"prompt_tokens":10,"completion_tokens":2,"total_tokens":50}}`, `data: [DONE]`,
		}, tokens{10, 0, 0, 40}},
		{"running usage, cut", []string{`data: {"choices":[{}],"usage":{"prompt_tokens":10,"completion_tokens":2}}`}, tokens{}},
		{"no usage", []string{`data: {"choices":[{}],"usage":{}}`, `data: [DONE]`}, tokens{}},
		{"negative usage", []string{`data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":-5}}`, `data: [DONE]`}, tokens{}},
		{"usage in the model's text", []string{`data: {"choices":[{"delta":{"usage":{"prompt_tokens":1}}}]}`, `data: [DONE]`}, tokens{}},
		{"an incomplete response, on two lines", []string{
			"data: {\"type\":\"response.incomplete\",\r\ndata: " + `"response":{"usage":{"input_tokens":8,"output_tokens":3,"input_tokens_details":{"cached_tokens":2}}}}`,
		}, tokens{6, 2, 0, 3}},
		{"Anthropic's is cumulative, with the cache beside it", []string{
			start, `data: {"type":"message_delta","usage":{"output_tokens":4}}`, `data: {"type":"message_delta","usage":{"input_tokens":null,"output_tokens":9}}`,
		}, tokens{5, 30, 7, 9}},
		{"only the start", []string{start, `data: {"type":"message_stop"}`}, tokens{}},
	} {
		var m meter
		from := bufio.NewReader(strings.NewReader(strings.Join(c.events, "\r\n\r\n") + "\n\n"))
		for _, data, err := readEvent(from); err == nil; _, data, err = readEvent(from) {
			m.event(data)
		}
		if m.counted() != (c.want != tokens{}) || m.counted() && m.tokens != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, m, c.want)
		}
	}
}

func TestCostRoundsUpAndCannotOverflow(t *testing.T) {
	if got := (rates{plain: 20_000}).cost(tokens{plain: 1}); got != 1 {
		t.Errorf("one token at $0.02 a million costs %v", got)
	}
	const most = 1<<32 - 1
	if got := (rates{maxPrice, maxPrice, maxPrice, maxPrice}).cost(tokens{most, most, most, most}); got != 4*most*1000 {
		t.Errorf("the highest call costs %v", got)
	}
}

func TestBadProviders(t *testing.T) {
	const good = "name: p, key: k, api: openai, url: 'https://a.example/v1', "
	for text, want := range map[string]string{
		"name: p, key: k, api: gemini":                                                          "its api",
		"name: p, key: k, api: openai":                                                          "its url",
		"name: p, key: k, api: openai, url: 'https://u:pw@a.example'":                           "no password",
		good + "prices: {m: {output: 1, context: 9, max_output: 9}}":                            "needs input",
		good + "prices: {m: {input: 1}}":                                                        "needs context",
		good + "prices: {m: {input: 1, output: 1, context: 9}}":                                 "needs max_output",
		good + "prices: {m: {input: 5000, context: 9}}":                                         "the limit is $1000.00",
		"name: p, key: k, api: anthropic, url: 'http://a', prices: {m: {input: 1, context: 9}}": "needs cache_write",
	} {
		p, err := conf.Decode[Provider]("provider", []byte("{"+text+"}"))
		if err == nil {
			_, err = New(nil, nil, []Provider{p})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
