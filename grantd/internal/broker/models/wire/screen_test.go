package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
)

func parse(e *Endpoint, body string) (*Request, error) {
	route := Route{Endpoint: e}
	if e.API == Gemini {
		route.Model = "m"
	}
	return route.Parse([]byte(body))
}

func screen(e *Endpoint, body string, rules Rules, seen map[Key]int64) (Findings, error) {
	req, err := parse(e, body)
	if err != nil {
		return Findings{}, err
	}
	return req.Screen(rules, func(k Key) (int64, bool) { return seen[k], seen[k] > 0 })
}

// said returns a body with one message of the given parts.
func said(parts string) string {
	return `{"model":"m","max_tokens":10,"messages":[{"role":"user","content":[` + parts + `]}]}`
}

func TestWhatFetchesRunsOrReachesStoredDataIsRefused(t *testing.T) {
	for _, c := range []struct {
		e          *Endpoint
		body, want string
	}{
		{chat, ``, "must be a JSON object"},
		{chat, `{"model":"m"} {"model":"n"}`, "malformed"},
		{chat, `{"messages":[]}`, "model:"},
		{chat, `{"model":"m","model":"dear"}`, "duplicate"},
		{chat, `{"model":"m","\u006dodel":"dear"}`, "duplicate"},
		{chat, `{"model":"m","Model":"dear"}`, "read as one"},
		{chat, `{"model":"m","max_tokens":1,"max_to\u212aens":9999}`, "read as one"},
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
		{chat, said(`{"type":"text","Type":"image_url"}`), "twice"},
		{chat, said(`{"type":"image_url","image_url":{"url":"https://a.example/data:"}}`), "fetch nothing"},
		{chat, said(`{"type":"file","file":{"file_id":"f"}}`), "file_id"},
		{chat, said(`{"type":"file","file":{"file_data":"https://a.example/"}}`), "fetch nothing"},
		{chat, said(`{"type":"input_audio","input_audio":{}}`), "input_audio"},
		{chat, said(`{"video_url":"https://a.example/v"}`), "video_url"},
		{chat, said(`{"type":"text","text":"","audio_url":{"url":"https://a.example/a"}}`), "audio_url"},
		{chat, said(`{"input_audio":{"data":"AA"}}`), "input_audio"},
		{chat, said(`{"type":"file","file":{"file_data":"https\u003a//a.example/"}}`), "fetch nothing"},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"name":"f"},"google_search":{}}]}`, "tools: item 0: google_search"},
		{chat, `{"model":"m","tools":[{"url_context":null}]}`, "url_context"},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"name":"f","code_execution":true}}]}`, "function: code_execution"},
		{chat, `{"model":"m","functions":[{"google_search":{}}]}`, "functions: item 0: google_search"},
		{responses, `{"model":"m","input":[{"role":"user","content":[{"video_url":"https://a.example/v"}]}]}`, "video_url"},
		{messages, `{"model":"m","tools":[{"name":"f","input_schema":{},"google_search":{}}]}`, "google_search"},
		{chat, said(strings.Repeat("[", 40) + strings.Repeat("]", 40)), "too deeply"},
		{responses, `{"model":"m","previous_response_id":"r"}`, "previous_response_id"},
		{responses, `{"model":"m","conversation":"c"}`, "conversation"},
		{responses, `{"model":"m","prompt":{"id":"p"}}`, "prompt"},
		{responses, `{"model":"m","background":true}`, "background"},
		{responses, `{"model":"m","reasoning":{"mode":"pro"}}`, "pro"},
		{responses, `{"model":"m","input":[{"id":"msg_1"}]}`, "has stored"},
		{responses, `{"model":"m","input":[{"type":"item_reference","id":"msg_1"}]}`, "has stored"},
		{responses, `{"model":"m","input":[{"type":"function_call_output","output":[{"type":"input_file","file_url":"u"}]}]}`, "file_url"},
		{responses, `{"model":"m","input":[{"role":"user","content":[{"type":"input_image","image_url":"http://a.example"}]}]}`, "fetch nothing"},
		{responses, `{"model":"m","tools":[{"type":"function"},{"type":"mcp"}]}`, "tools: item 1: the provider would run the tool mcp"},
		{responses, `{"model":"m","tool_choice":{"type":"web_search_preview"}}`, "web_search"},
		{embeddings, `{"model":"m","input":[{"image":"http://a.example"}]}`, "input"},
		{messages, `{"model":"m","tools":[{"type":"web_fetch_20250910"}]}`, "web_fetch"},
		{messages, `{"model":"m","mcp_servers":[]}`, "mcp_servers"},
		{messages, `{"model":"m","fallbacks":[{"model":"dear"}]}`, "fallbacks"},
		{messages, `{"model":"m","speed":"fast"}`, "fast"},
		{messages, `{"model":"m","tools":[{"type":"advisor_20260301","name":"advisor"}]}`, "the tool advisor,"},
		{messages, `{"model":"m","next":{"model":"dear"}}`, "another model"},
		{messages, said(`{"type":"hologram","deep":{"er":[{"scene_uri":"//a.example"}]}}`), "deep: er: item 0: scene_uri"},
		{messages, said(`{"type":"hologram","scene":"s3://bucket/key"}`), "scene"},
		{messages, said(`{"type":"text","new":{"vector_store_ids":["v"]}}`), "has stored"},
		{chat, `{"model":"m","api_base":"http://a.example"}`, "another model or server"},
		{chat, `{"model":"m","callback_url":"http://a.example"}`, "fetch nothing"},
		{chat, `{"model":"m","parameters":{"enable_search":true}}`, "web_search"},
		{responses, `{"model":"m","input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]}]}`, "mcp"},
		{responses, `{"model":"m","tools":[{"type":"web_search","parameters":{}}]}`, "web_search"},
		{responses, `{"model":"m","tools":[{"type":"shell","environment":{"type":"container_auto"}}]}`, "code_execution"},
		{responses, `{"model":"m","tools":[{"type":"tool_search","parameters":{}}]}`, "tool_search"},
		{generate, `{"tools":[{"functionDeclarations":[]},{"googleSearch":{}}]}`, "web_search"},
		{generate, `{"tools":[{"functionDeclarations":[],"nextYearsTool":{}}]}`, "nextYearsTool"},
		{generate, `{"contents":[{"parts":[{"fileData":{"fileUri":"files/abc"}}]}]}`, "fileUri"},
		{generate, `{"cached_content":"cachedContents/abc"}`, "has stored"},
		{generate, `{"model":"models/dear"}`, "another model"},
		{generate, `{"generationConfig":{"responseModalities":["TEXT","IMAGE"]}}`, "IMAGE"},
		{generate, `{"generationConfig":{},"generation_config":{}}`, "read as one"},
		{messages, said(`{"type":"tool_result","content":[{"type":"image","source":{"type":"file","file_id":"f"}}]}`), "file_id"},
		{countTokens, said(`{"type":"document","source":{"type":"url","url":"https://a.example"}}`), "source: url"},
	} {
		if _, err := screen(c.e, c.body, Rules{}, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s: got %v, want an error with %s", c.e.path, c.body, err, c.want)
		}
	}
}

func TestTheRestIsPassedAndTheUnknownNamed(t *testing.T) {
	for _, c := range []struct {
		e             *Endpoint
		body, unknown string
	}{
		{messages, `{"model":"m","next_month":{"depth":[1],"type":["string","null"]},"safeguards":[{"remote":"https://a.example"}]}`, "next_month depth"},
		{messages, said(`{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"f"}]},{"type":"hologram","shape":1}`), "shape"},
		{messages, said(`{"type":"tool_use","input":{"URL":"https://a.example","file_id":1}},{"type":"text","text":"https://a.example"}`), ""},
		{messages, said(`{"type":"web_search_tool_result","content":[{"type":"web_search_result","url":"https://a.example"}]}`), ""},
		{messages, `{"model":"m","tools":[{"type":"bash_20250124","name":"bash"},{"name":"f","input_schema":{"properties":{"url":{},"mcp":{}}}}]}`, ""},
		{chat, `{"model":"m","messages":[{"role":"assistant","audio":null,"prefix":true}]}`, "prefix"},
		{responses, `{"model":"m","client_metadata":{"url":"https://a.example"},"context_management":[{"type":"compaction"}]}`, ""},
		{responses, `{"model":"m","tools":[{"type":"shell","environment":{"type":"local"}},{"type":"tool_search","execution":"client"}]}`, ""},
		{responses, `{"model":"m","input":[{"type":"additional_tools","role":"developer","tools":[{"type":"new_kind","parameters":{}}]}]}`, ""},
		{generate, `{"tools":[{"functionDeclarations":[{"name":"web_fetch","parameters":{"properties":{"url":{}}}}]}],` +
			`"contents":[{"parts":[{"functionResponse":{"name":"f","response":{"url":"https://a.example"}}}]}]}`, ""},
	} {
		found, err := screen(c.e, c.body, Rules{}, nil)
		if got := strings.Join(found.Unknown, " "); err != nil || got != c.unknown {
			t.Errorf("%s: %v, and %q is unknown; want %q", c.body, err, got, c.unknown)
		}
	}
}

func TestAnOperatorsRules(t *testing.T) {
	rules := Rules{Tools: map[string]grant.Money{"web_search": 1}, Allow: []string{"service_tier"}, Refuse: []string{"next_month", "hologram"}}
	found, err := screen(messages, `{"model":"m","service_tier":"priority","tools":[{"type":"web_search_20250305","name":"web_search"}]}`, rules, nil)
	if err != nil || !slices.Equal(found.Tools, []string{"web_search"}) {
		t.Errorf("got %+v, %v", found, err)
	}
	for _, body := range []string{said(`{"nextMonth":1}`), said(`{"type":"hologram"}`), `{"model":"m","tools":[{"type":"web_fetch_20250910"}]}`} {
		if _, err := screen(messages, body, rules, nil); err == nil || !strings.Contains(err.Error(), "grantd's configuration") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestSize(t *testing.T) {
	const opaque = -1
	text := strings.Repeat("x", 10_000)
	first, _ := screen(messages, said(`{"type":"text","text":"`+text+`","cache_control":{"type":"ephemeral"}}`), Rules{}, nil)
	var reply Meter
	reply.Event([]byte(`{"type":"content_block_delta","delta":{"type":"signature_delta","signature":"a\/b"}}`))
	reply.Whole([]byte(`{"output":[{"type":"reasoning","id":"rs_1"}]}`))
	seen := map[Key]int64{first.Key: 2500, reply.Reasonings[0]: 7000, reply.Reasonings[1]: 9000}
	next := func(firstText, part string) string {
		return `{"model":"m","max_tokens":10,"messages":[{"role":"user","content":"` + firstText + `"},{"role":"assistant","content":[` + part + `]}]}`
	}
	for _, c := range []struct {
		e    *Endpoint
		body string
		// least is the bound apart from the few tokens of the structure.
		least int64
	}{
		{messages, next(text, `{"type":"text","text":"ok"}`), 2500},
		{messages, next(text+"y", `{"type":"text","text":"ok"}`), 10_000 + preamble},
		{messages, next(text, `{"type":"thinking","signature":"a/b"}`), 2500 + 7000},
		{messages, next(text, `{"type":"thinking","signature":"other"}`), opaque},
		{messages, next(text, `{"type":"redacted_thinking","data":"other"}`), opaque},
		{messages, said(`{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"AA"}}`), opaque},
		{messages, said(`{"type":"image","source":{"data":"AA","media_type":"image/png"}}`), imageTokens + preamble},
		{messages, `{"model":"m","tools":[{"type":"bash_20250124"}]}`, toolDescription + preamble},
		{chat, said(`{"type":"text","text":"` + strings.Repeat(`\ufdfa`, 100) + `"}`), 3300 + preamble},
		{chat, said(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}`), imageTokens + preamble},
		{chat, `{"model":"m","tools":[{"type":"function","function":{"parameters":{"\u0024ref":"#"}}}]}`, opaque},
		{responses, `{"model":"m","input":[{"type":"reasoning","id":"rs_1","summary":[]}]}`, 9000 + preamble},
		{responses, `{"model":"m","input":[{"type":"reasoning","id":"rs_2","summary":[]}]}`, opaque},
		{generate, `{"contents":[{"parts":[{"inlineData":{"mimeType":"video/mp4","data":"AA"}}]}]}`, opaque},
	} {
		got, err := screen(c.e, c.body, Rules{}, seen)
		if err != nil || got.Opaque != (c.least == opaque) || !got.Opaque && (got.Tokens < c.least || got.Tokens > c.least+200) {
			t.Errorf("%.60s…%s: got %d tokens, opaque %t (%v); want %d", c.body, c.body[max(0, len(c.body)-80):], got.Tokens, got.Opaque, err, c.least)
		}
	}
}

func TestOutgoingIsLimitedAndKeepsTheOrderOfSchemas(t *testing.T) {
	for _, c := range []struct {
		e          *Endpoint
		olderName  bool
		body, want string
	}{
		{chat, false, `{"model":"m","stream":true,"stream_options":{"include_usage":false},"response_format":{"z":1.0,"a":2},"audio":null}`,
			`{"max_completion_tokens":3000,"model":"m","response_format":{"z":1.0,"a":2},"stream":true,"stream_options":{"include_usage":true}}`},
		{chat, true, `{"model":"m","max_completion_tokens":9000}`, `{"max_tokens":3000,"model":"m"}`},
		{messages, true, `{"model":"m","max_tokens":9000,"thinking":{"budget_tokens":8000}}`, `{"max_tokens":3000,"model":"m","thinking":{"budget_tokens":1500}}`},
		{generateStream, true, `{"generation_config":{"max_output_tokens":9000,"topK":1}}`, `{"generationConfig":{"maxOutputTokens":3000,"topK":1}}`},
	} {
		req, err := parse(c.e, c.body)
		if err != nil {
			t.Fatal(err)
		}
		if got := req.Outgoing(3000, c.olderName); string(got) != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
