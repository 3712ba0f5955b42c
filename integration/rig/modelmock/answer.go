package modelmock

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// Answer replies to a call with text, whole or a word at a time as the call asks. Each event of a stream is one Write.
func Answer(w http.ResponseWriter, r *http.Request, text string) {
	var call struct {
		Model         string
		Stream        bool
		StreamOptions struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a := answer{w, call.Stream, quote(call.Model), text}
	w.Header().Set("Content-Type", "application/json")
	if call.Stream {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	switch r.URL.Path {
	case "/v1/chat/completions":
		a.chat(call.StreamOptions.IncludeUsage)
	case "/v1/responses":
		a.response()
	case "/v1/embeddings":
		fmt.Fprintf(w, `{"object":"list","model":%s,"data":[{"object":"embedding","index":0,"embedding":[0.25,0.5]}],`+
			`"usage":{"prompt_tokens":%[2]d,"total_tokens":%[2]d}}`, a.model, InputTokens)
	case "/v1/messages":
		a.message()
	case "/v1/messages/count_tokens":
		fmt.Fprintf(w, `{"input_tokens":%d}`, InputTokens)
	default:
		http.NotFound(w, r)
	}
}

type answer struct {
	w      http.ResponseWriter
	stream bool
	model  string // quoted
	text   string
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always has an encoding
	return string(quoted)
}

// send writes part of a stream. A client that has gone misses it.
func (a answer) send(format string, args ...any) {
	fmt.Fprintf(a.w, format+"\n\n", args...)
	_ = http.NewResponseController(a.w).Flush()
}

// event sends an object that has a type, and then the members given.
func (a answer) event(kind, members string, args ...any) {
	a.send("event: %s\ndata: {\"type\":%[1]q%s}", kind, fmt.Sprintf(members, args...))
}

func (a answer) chat(includeUsage bool) {
	usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, InputTokens, OutputTokens, InputTokens+OutputTokens)
	if !a.stream {
		fmt.Fprintf(a.w, `{"id":"chatcmpl-1","object":"chat.completion","created":1,"model":%s,"choices":[{"index":0,`+
			`"message":{"role":"assistant","content":%s},"finish_reason":"stop"}],"usage":%s}`, a.model, quote(a.text), usage)
		return
	}
	const chunk = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":%s,"choices":[%s],"usage":%s}`
	for word := range strings.SplitAfterSeq(a.text, " ") {
		a.send(chunk, a.model, `{"index":0,"delta":{"role":"assistant","content":`+quote(word)+`}}`, "null")
	}
	a.send(chunk, a.model, `{"index":0,"delta":{},"finish_reason":"stop"}`, "null")
	if includeUsage {
		a.send(chunk, a.model, "", usage)
	}
	a.send("data: [DONE]")
}

func (a answer) response() {
	whole := fmt.Sprintf(`{"id":"resp_1","object":"response","status":"completed","model":%s,"output":[{"type":"message","id":"msg_1",`+
		`"role":"assistant","status":"completed","content":[{"type":"output_text","text":%s,"annotations":[]}]}],`+
		`"usage":{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d}}`,
		a.model, quote(a.text), InputTokens, OutputTokens, InputTokens+OutputTokens)
	if !a.stream {
		fmt.Fprint(a.w, whole)
		return
	}
	a.event("response.created", `,"response":{"id":"resp_1","object":"response","status":"in_progress","output":[],"usage":null}`)
	for word := range strings.SplitAfterSeq(a.text, " ") {
		a.event("response.output_text.delta", `,"item_id":"msg_1","output_index":0,"content_index":0,"delta":%s`, quote(word))
	}
	a.event("response.completed", `,"response":%s`, whole)
}

func (a answer) message() {
	const message = `{"id":"msg_1","type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,` +
		`"usage":{"input_tokens":%d,"output_tokens":%d}}`
	if !a.stream {
		fmt.Fprintf(a.w, message, a.model, `{"type":"text","text":`+quote(a.text)+`}`, `"end_turn"`, InputTokens, OutputTokens)
		return
	}
	a.event("message_start", `,"message":`+message, a.model, "", "null", InputTokens, 1)
	a.event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	for word := range strings.SplitAfterSeq(a.text, " ") {
		a.event("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":%s}`, quote(word))
	}
	a.event("content_block_stop", `,"index":0`)
	a.event("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":%d}`, OutputTokens)
	a.event("message_stop", "")
}
