package models

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The types of message, item and part that carry their content with them. One list serves every API, since a provider
// refuses the types of another.
var inlineType = oneOf(
	"message", "text", "input_text", "output_text", "refusal", "content", "search_result",
	"image", "image_url", "input_image", "computer_screenshot", "document", "file", "input_file", "base64",
	"thinking", "redacted_thinking", "reasoning", "reasoning_text",
	"tool_use", "tool_result", "function_call*", "custom_tool_call*", "local_shell_call*", "apply_patch_call*", "computer_call*")

// Only tools that the client runs are allowed. One that the provider runs has a price of its own, and its network.
var (
	describedTool = oneOf("function", "custom")
	// The provider has the description of these, at a length that the request does not show.
	predefinedTool = oneOf("local_shell", "apply_patch", "computer", "computer_*", "bash_2*", "text_editor_2*", "memory_2*")
	choiceType     = oneOf("auto", "any", "none", "tool", "allowed_tools")
)

// Servers that speak these APIs act on members of their own, whatever the type beside them says: vLLM fetches a part's
// video_url, and LiteLLM turns a tool's google_search into a search. So only known members are passed on.
var (
	plainMembers = strings.Fields(`role name id status phase text refusal annotations citations logprobs parsed title context
		media_type detail format filename transformations prompt_cache_breakpoint
		thinking thinking_blocks reasoning reasoning_content reasoning_details summary extra_content provider_specific_fields
		tool_calls function_call call_id tool_call_id tool_use_id namespace toolset_name caller created_by arguments input is_error
		action actions operation pending_safety_checks acknowledged_safety_checks`)
	toolMembers = strings.Fields(`name description parameters input_schema output_schema input_examples format strict
		defer_loading eager_input_streaming allowed_callers async max_characters
		environment display_width display_height display_width_px display_height_px display_number enable_zoom`)
)

// maxNesting is how deep content may lie in other content. Each level is decoded again.
const maxNesting = 10

// content checks messages or their parts.
func content(r *request, v value) error { return r.content(v, 0) }

func (r *request) content(v value, depth int) error {
	switch {
	case v.Kind() == '"':
		return nil
	case depth > maxNesting:
		return errors.New("it is nested too deeply")
	case v.Kind() == '[':
		return each(func(r *request, v value) error { return r.content(v, depth+1) })(r, v)
	}
	part, err := asObject(v)
	if err != nil {
		return err
	}
	if r.storesItems && part["id"] != nil {
		if part["type"] == nil && part["role"] == nil {
			return fmt.Errorf("a stored item: %w", errUnbounded)
		}
		r.opaque = true
	}
	for _, name := range slices.Sorted(maps.Keys(part)) {
		if err := r.partMember(name, part[name], depth); err != nil {
			return fmt.Errorf("%.60s: %w", name, err)
		}
	}
	return nil
}

func (r *request) partMember(name string, v value, depth int) error {
	switch name {
	case "type":
		return inlineType(r, v)
	case "content", "output", "source", "file":
		return r.content(v, depth+1)
	case "image_url", "url":
		if v.Kind() == '{' {
			return r.content(v, depth+1)
		}
		r.opaque = true
		return dataURL(r, v)
	case "file_data":
		r.opaque = true
		var text string
		if json.Unmarshal(v, &text) != nil || strings.Contains(text, ":") {
			return dataURL(r, v)
		}
	case "data", "signature", "encrypted_content":
		r.opaque = true
	case "cache_control":
		return cacheLifetime(r, v)
	default:
		// A boolean cannot name anything for the provider to fetch.
		if !slices.Contains(plainMembers, name) && v.Kind() != 't' && v.Kind() != 'f' {
			return errUnbounded
		}
	}
	return nil
}

// dataURL refuses any other URL, which the provider would fetch for a sandbox that may have no network.
func dataURL(r *request, v value) error {
	if oneOf("data:*")(r, v) != nil {
		return errors.New("it must be a data: URL, as a provider may fetch nothing for a sandbox")
	}
	return nil
}

var cacheLifetime = member("ttl", func(r *request, v value) error {
	r.longCache = r.longCache || oneOf("5m", "30m")(r, v) != nil
	return nil
})

var tools = each(func(r *request, v value) error { return r.tool(v, true) })

// tool checks a tool or, one level down in chat, its description.
func (r *request) tool(v value, outer bool) error {
	if err := member("type", toolType)(r, v); err != nil {
		return err
	}
	// asObject would drop a null, and that is enough to switch a provider's tool on.
	var members object
	err := json.Unmarshal(v, &members)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		switch {
		case name == "type" || slices.Contains(toolMembers, name):
		case name == "cache_control":
			err = member(name, cacheLifetime)(r, v)
		case outer && (name == "function" || name == "custom"):
			err = member(name, func(r *request, v value) error { return r.tool(v, false) })(r, v)
		default:
			err = fmt.Errorf("%.60s: %w", name, errUnbounded)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func toolType(r *request, v value) error {
	if describedTool(r, v) == nil {
		return nil
	}
	r.opaque = true
	return predefinedTool(r, v)
}

func toolChoice(r *request, v value) error {
	if v.Kind() == '"' || member("type", choiceType)(r, v) == nil {
		return nil
	}
	return member("type", toolType)(r, v)
}

// plainInput accepts what embeddings are made of: texts or token numbers, alone or in arrays.
func plainInput(_ *request, v value) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(v))
	for token, end := decoder.ReadToken(); end == nil; token, end = decoder.ReadToken() {
		if token.Kind() == '{' {
			return errUnbounded
		}
	}
	return nil
}
