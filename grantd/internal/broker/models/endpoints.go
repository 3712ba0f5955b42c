package models

import "strings"

// endpoint is a call that is passed on to a provider.
type endpoint struct {
	api API
	// path follows the provider's base URL.
	path string
	// fields are all that a request may have. One that is not known might cost anything, or reach anywhere.
	fields map[string]check
	// limitField sets the limit on output. It is empty if the call generates none.
	limitField string
	free       bool
	// storesItems means that the provider may put what it has stored in the place of an item that has an id.
	storesItems bool
}

func (e *endpoint) generates() bool { return e.limitField != "" }

// fields adds to checked those that need no check.
func fields(unchecked string, checked map[string]check) map[string]check {
	for name := range strings.FieldsSeq(unchecked) {
		checked[name] = func(*request, value) error { return nil }
	}
	return checked
}

const openAIFields = `stream store temperature top_p top_logprobs parallel_tool_calls metadata user safety_identifier
	prompt_cache_key prompt_cache_retention `

// Other tiers, speeds and regions have prices of their own.
var (
	openAITier      = oneOf("auto", "default", "flex")
	anthropicFields = fields(`stream temperature top_k top_p stop_sequences metadata thinking output_config output_format diagnostics`,
		map[string]check{
			"model": model, "max_tokens": limit, "system": content, "messages": content, "tools": tools, "tool_choice": toolChoice,
			"cache_control": cacheLifetime, "context_management": member("edits", each(member("type", oneOf("clear_*")))),
			"service_tier": oneOf("auto", "standard_only"), "speed": oneOf("standard"), "inference_geo": oneOf("global"),
		})
)

var (
	chat = &endpoint{api: OpenAI, path: "/chat/completions", limitField: "max_completion_tokens", fields: fields(openAIFields+
		`frequency_penalty presence_penalty logit_bias logprobs seed stop reasoning_effort verbosity response_format function_call`,
		map[string]check{
			"model": model, "max_tokens": limit, "max_completion_tokens": limit, "n": choices, "messages": content,
			"tools": tools, "functions": tools, "tool_choice": toolChoice, "stream_options": member("include_usage", usageWanted),
			"modalities": each(oneOf("text")), "service_tier": openAITier, "prompt_cache_options": cacheLifetime,
		})}
	responses = &endpoint{api: OpenAI, path: "/responses", limitField: "max_output_tokens", storesItems: true, fields: fields(openAIFields+
		`include text truncation stream_options max_tool_calls`,
		map[string]check{
			"model": model, "max_output_tokens": limit, "instructions": content, "input": content, "tools": tools, "tool_choice": toolChoice,
			"reasoning": member("mode", oneOf("standard")), "background": off, "service_tier": openAITier, "prompt_cache_options": cacheLifetime,
		})}
	embeddings = &endpoint{api: OpenAI, path: "/embeddings", fields: fields(`dimensions encoding_format user`,
		map[string]check{"model": model, "input": plainInput})}
	messages    = &endpoint{api: Anthropic, path: "/v1/messages", limitField: "max_tokens", fields: anthropicFields}
	countTokens = &endpoint{api: Anthropic, path: "/v1/messages/count_tokens", free: true, fields: anthropicFields}
)

// endpoints are found by the method and the path below the service's base URL.
var endpoints = map[string]*endpoint{
	"POST /openai/chat/completions":            chat,
	"POST /openai/responses":                   responses,
	"POST /openai/embeddings":                  embeddings,
	"POST /anthropic/v1/messages":              messages,
	"POST /anthropic/v1/messages/count_tokens": countTokens,
}
