// Package wire reads and writes the model providers' protocols: it screens and sizes a request, limits its output, and
// reads the usage in a reply. It makes no calls.
package wire

import (
	"net/url"
	"regexp"
	"strings"
)

// API is a protocol that providers speak. It is also the first segment of a path at the gateway.
type API string

// The APIs.
const (
	OpenAI    API = "openai"
	Anthropic API = "anthropic"
	Gemini    API = "gemini"
)

// Endpoint is a call that is passed on to a provider.
type Endpoint struct {
	API API
	// path follows the provider's base URL. Gemini's has MODEL in the place of the model's name.
	path string
	// conversation is the member that grows from one turn to the next.
	conversation string
	// limitField sets the limit on output. It is empty if the call generates none.
	limitField string
	// Free means that the provider charges nothing.
	Free bool
	// storesItems means that the provider may put what it has stored in the place of an item that has an id.
	storesItems bool
	// counter says how many input tokens a request has, if it is given the members in counted.
	counter *Endpoint
	counted []string
}

// Generates reports whether a call has output tokens.
func (e *Endpoint) Generates() bool { return e.limitField != "" }

const geminiModel = "/v1beta/models/MODEL:"

var (
	chat      = &Endpoint{API: OpenAI, path: "/chat/completions", conversation: "messages", limitField: "max_completion_tokens"}
	responses = &Endpoint{
		API: OpenAI, path: "/responses", conversation: "input", limitField: "max_output_tokens", storesItems: true,
		counter: inputTokens, counted: strings.Fields("model input instructions tools tool_choice text reasoning truncation parallel_tool_calls"),
	}
	inputTokens = &Endpoint{API: OpenAI, path: "/responses/input_tokens", conversation: "input", Free: true, storesItems: true}
	embeddings  = &Endpoint{API: OpenAI, path: "/embeddings", conversation: "input"}

	messages = &Endpoint{
		API: Anthropic, path: "/v1/messages", conversation: "messages", limitField: "max_tokens",
		counter: countTokens, counted: strings.Fields("model messages system tools tool_choice thinking output_config output_format context_management"),
	}
	countTokens = &Endpoint{API: Anthropic, path: "/v1/messages/count_tokens", conversation: "messages", Free: true}

	generate       = &Endpoint{API: Gemini, path: geminiModel + "generateContent", conversation: "contents", limitField: "maxOutputTokens", counter: geminiCount}
	generateStream = &Endpoint{API: Gemini, path: geminiModel + "streamGenerateContent", conversation: "contents", limitField: "maxOutputTokens", counter: geminiCount}
	geminiCount    = &Endpoint{API: Gemini, path: geminiModel + "countTokens", conversation: "contents", Free: true}
)

var endpoints = map[string]*Endpoint{
	"/openai/chat/completions": chat, "/openai/responses": responses, "/openai/responses/input_tokens": inputTokens, "/openai/embeddings": embeddings,
	"/anthropic/messages": messages, "/anthropic/messages/count_tokens": countTokens,
	"/gemini/models/:generateContent": generate, "/gemini/models/:streamGenerateContent": generateStream, "/gemini/models/:countTokens": geminiCount,
}

var (
	version    = regexp.MustCompile(`^(/[a-z]+)/v1(?:beta)?/`)
	geminiCall = regexp.MustCompile(`^(/gemini/models/)([\w.-]+)(:\w+)$`)
)

// Unversioned removes the API's version from a path at the gateway. Some clients add it to their base URL, and others
// expect it to be there.
func Unversioned(path string) string { return version.ReplaceAllString(path, "$1/") }

// Route is an endpoint, and the model if the path names it.
type Route struct {
	*Endpoint
	Model string
}

// Find returns where a POST to an unversioned path goes.
func Find(path string) (r Route, ok bool) {
	if parts := geminiCall.FindStringSubmatch(path); parts != nil {
		path, r.Model = parts[1]+parts[3], parts[2]
	}
	r.Endpoint, ok = endpoints[path]
	return r, ok
}

// URL returns what follows the provider's base URL.
func (r Route) URL() *url.URL {
	u := &url.URL{Path: strings.Replace(r.path, "MODEL", r.Model, 1)}
	if r.Endpoint == generateStream {
		u.RawQuery = "alt=sse"
	}
	return u
}

// ReportsTools says whether a reply counts the uses of the provider's own tools.
func (e *Endpoint) ReportsTools() bool { return e != chat }
