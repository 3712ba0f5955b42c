package modelmock

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
)

// Reply is what a model says, in whichever API it is asked. Chat has only the text.
type Reply struct {
	// ID makes the ids and signatures in the reply distinct.
	ID              int
	Reasoning, Text string
	// Tool is called with Arguments, a JSON object. If FreeForm is set, they are any text. Namespace is OpenAI's.
	Tool, Namespace, Arguments string
	FreeForm                   bool
	// InputTokens and OutputTokens are reported as its usage.
	InputTokens, OutputTokens int
	// Broken drops the connection after the first word of a stream's text.
	Broken bool
}

// Answer replies to a call with text and the usual usage.
func Answer(w http.ResponseWriter, r *http.Request, text string) {
	Reply{Text: text, InputTokens: InputTokens, OutputTokens: OutputTokens}.ServeHTTP(w, r)
}

// ServeHTTP sends the reply, whole or a word at a time as the call asks. Each event of a stream is one Write.
func (reply Reply) ServeHTTP(w http.ResponseWriter, r *http.Request) {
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
	path, method, _ := strings.Cut(r.URL.Path, ":")
	a := answer{reply, w, call.Stream || method == "streamGenerateContent", quote(call.Model)}
	w.Header().Set("Content-Type", "application/json")
	if a.stream {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	switch cmp.Or(method, path) {
	case "/v1/chat/completions":
		a.chat(call.StreamOptions.IncludeUsage)
	case "/v1/responses":
		a.response()
	case "/v1/embeddings":
		fmt.Fprintf(w, `{"object":"list","model":%s,"data":[{"object":"embedding","index":0,"embedding":[0.25,0.5]}],`+
			`"usage":{"prompt_tokens":%[2]d,"total_tokens":%[2]d}}`, a.model, a.InputTokens)
	case "/v1/messages":
		a.message()
	case "/v1/messages/count_tokens", "/v1/responses/input_tokens":
		fmt.Fprintf(w, `{"input_tokens":%d}`, a.InputTokens)
	case "generateContent", "streamGenerateContent":
		a.gemini()
	case "countTokens":
		fmt.Fprintf(w, `{"totalTokens":%d}`, a.InputTokens)
	default:
		http.NotFound(w, r)
	}
}

// Body returns a request's body, and leaves it to be read again.
func Body(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // one that is cut short fails to decode
	r.Body = io.NopCloser(bytes.NewReader(body))
	return string(body)
}

type answer struct {
	Reply
	w      http.ResponseWriter
	stream bool
	model  string // quoted
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always has an encoding
	return string(quoted)
}

// words yields the text's words, quoted.
func (a answer) words() iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range strings.SplitAfterSeq(a.Text, " ") {
			if !yield(quote(word)) {
				return
			}
			if a.Broken {
				panic(http.ErrAbortHandler)
			}
		}
	}
}

func (a answer) signature() string { return fmt.Sprintf(`"c2lnbmF0dXJl%04d"`, a.ID) }

// send writes part of a stream, if the call asked for one. A client that has gone misses it.
func (a answer) send(format string, args ...any) {
	if a.stream {
		fmt.Fprintf(a.w, format+"\n\n", args...)
		_ = http.NewResponseController(a.w).Flush()
	}
}

// event sends an object that has a type, and then the members given.
func (a answer) event(kind, members string, args ...any) {
	a.send("event: %s\ndata: {\"type\":%[1]q%s}", kind, fmt.Sprintf(members, args...))
}

// whole writes the reply, if the call did not ask for a stream.
func (a answer) whole(format string, args ...any) {
	if !a.stream {
		fmt.Fprintf(a.w, format, args...)
	}
}
