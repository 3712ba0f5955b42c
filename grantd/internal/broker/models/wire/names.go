package wire

import (
	"regexp"
	"strings"
	"unicode"
)

// fold returns the form in which names are compared. Go's servers ignore case, and Gemini takes fileUri or file_uri.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, name)
}

func set(names string) map[string]bool {
	s := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		s[fold(name)] = true
	}
	return s
}

// What a refused member or type would do.
const (
	fetches  = "a provider may fetch nothing for a sandbox, so send the content itself"
	stored   = "it reaches what the payer's account has stored, so send the whole conversation"
	reroutes = "it could send the call to another model or server"
	unpriced = "grantd cannot bound what it costs"
)

// refusedMembers are refused at any depth. Besides the providers' own, they are those of LiteLLM, vLLM, OpenRouter, Azure,
// Ollama and llama.cpp.
var refusedMembers = func() map[string]string {
	reasons := map[string]string{}
	for reason, names := range map[string]string{
		stored: "previous_response_id previous_interaction_id conversation prompt container cached_content data_sources skills preset",
		reroutes: `fallbacks context_window_fallbacks content_policy_fallbacks models model_list route api_base api_key custom_llm_provider
			deployment_id extra_body extra_query extra_headers headers user_config litellm_params kv_transfer_params plugins chat_template`,
		unpriced: "audio input_audio speech_config prediction best_of use_beam_search n_predict num_predict max_new_tokens num_retries",
	} {
		for name := range set(names) {
			reasons[name] = reason
		}
	}
	return reasons
}()

var (
	addressMember = regexp.MustCompile(`ur[li]s?$`)
	storedMember  = regexp.MustCompile(`(file|container|store|skill|connector)(id|name)s?$`)
	// address matches a text that begins with a scheme and a host.
	address = regexp.MustCompile(`^\s*[a-zA-Z][a-zA-Z0-9+.-]{0,15}://`)
)

// limitedValues are the members whose other values have prices of their own, by their parent and their name.
var limitedValues = map[[2]string]map[string]bool{
	{"", "servicetier"}:                        set("auto default flex standard standard_only"),
	{"", "speed"}:                              set("standard"),
	{"", "inferencegeo"}:                       set("global"),
	{"", "background"}:                         set("false"),
	{"", "modalities"}:                         set("text"),
	{"reasoning", "mode"}:                      set("standard"),
	{"generationconfig", "responsemodalities"}: set("text"),
}

// dataMembers hold what a user or a model wrote, such as a schema or a tool's arguments. No provider acts on what is in them.
var dataMembers = set(`parameters parameters_json_schema input_schema output_schema input_examples schema response_schema
	response_json_schema arguments args action actions operation citations annotations logprobs parsed`)

func isData(parent, key string) bool {
	switch key {
	case "input":
		return parent == "content"
	case "response":
		return parent == "functionresponse" || parent == "functiondeclarations"
	case "logitbias", "safeguards", "labels":
		return true
	}
	return parent != "" && dataMembers[key] || strings.Contains(key, "metadata")
}

// textMembers hold prose, which may begin with an address.
var textMembers = set(`text content input output contents thinking reasoning reasoning_content summary refusal description title context
	source data name filename definition query stdout stderr`)

// reasoningMembers hold a model's earlier reasoning in a form that only its provider can read.
var reasoningMembers = set("signature encrypted_content thought_signature")

// providerTools are the starts of the names of tools that a provider runs, as a type or as a member, and what an operator calls them.
var providerTools = [][2]string{
	{"websearch", "web_search"}, {"googlesearch", "web_search"}, {"enterprisewebsearch", "web_search"}, {"enablesearch", "web_search"},
	{"searchparameters", "web_search"}, {"xsearch", "web_search"}, {"webfetch", "web_fetch"}, {"urlcontext", "web_fetch"},
	{"codeexecution", "code_execution"}, {"codeinterpreter", "code_execution"}, {"filesearch", "file_search"}, {"retrieval", "file_search"},
	{"googlemaps", "google_maps"}, {"imagegeneration", "image_generation"}, {"mcp", "mcp"}, {"toolsearchtool", "tool_search"},
}

// providerTool returns the operator's name for a tool that a provider runs, or "" if it knows none by that folded name.
func providerTool(key string) string {
	for _, t := range providerTools {
		if strings.HasPrefix(key, t[0]) {
			return t[1]
		}
	}
	return ""
}

var (
	// predefinedTool matches the folded types of tools that the client runs and the provider describes.
	predefinedTool = regexp.MustCompile(`^((local)?shell|applypatch|computer.*|(bash|texteditor|memory)\d+)$`)
	toolVersion    = regexp.MustCompile(`_\d{8}$`)
	// A tool with one of these members is described by the client, which therefore runs it.
	describingMembers = set("parameters input_schema format tools function custom function_declarations")
)

// knownMembers are passed on without being named in the record.
var knownMembers = set(`model messages system instructions contents system_instruction parts role type id status phase detail
	stream stream_options include_usage include_obfuscation store include user safety_identifier truncation seed n stop stop_sequences
	max_tokens max_completion_tokens max_output_tokens max_tool_calls candidate_count temperature top_p top_k top_logprobs
	frequency_penalty presence_penalty verbosity reasoning_effort effort display mode budget_tokens thinking_config thinking_budget
	thinking_level include_thoughts thought generation_config safety_settings category threshold response_mime_type response_modalities
	response_format json_schema output_config output_format format syntax strict service_tier speed inference_geo background modalities
	cache_control ttl scope prompt_cache_key prompt_cache_retention prompt_cache_options context_management edits keep trigger value
	compact_threshold tools tool_choice tool_config function_calling_config allowed_function_names parallel_tool_calls
	disable_parallel_tool_use functions function custom function_declarations function_call function_response tool_calls tool_name
	call_id tool_call_id tool_use_id is_error namespace caller defer_loading eager_input_streaming execution environment max_uses
	image_url url file file_data inline_data media_type mime_type dimensions encoding_format generate_content_request
	author recipient block_binding prefix_mismatch_behavior`)
