package wire

import (
	"cmp"

	"github.com/grantfs/grantfs/grantd/internal/broker/models/price"
)

// usage has the fields of every API. Each provider fills in its own.
type usage struct {
	counts
	// Anthropic's outer counts leave out a pass that compacted the input.
	Iterations []counts `json:"iterations"`
	// ServerTools counts uses under names such as web_search_requests.
	ServerTools map[string]uint32 `json:"server_tool_use"`
}

type counts struct {
	Prompt        uint32       `json:"prompt_tokens"`
	PromptDetails inputDetails `json:"prompt_tokens_details"`
	Completion    uint32       `json:"completion_tokens"`
	Input         uint32       `json:"input_tokens"`
	InputDetails  inputDetails `json:"input_tokens_details"`
	Output        uint32       `json:"output_tokens"`
	Total         uint32       `json:"total_tokens"`

	// Anthropic counts these beside its input.
	CacheRead  uint32 `json:"cache_read_input_tokens"`
	CacheWrite uint32 `json:"cache_creation_input_tokens"`
	Lifetimes  struct {
		Short uint32 `json:"ephemeral_5m_input_tokens"`
	} `json:"cache_creation"`

	GeminiPrompt     uint32 `json:"promptTokenCount"`
	GeminiToolPrompt uint32 `json:"toolUsePromptTokenCount"`
	GeminiCached     uint32 `json:"cachedContentTokenCount"`
	GeminiAnswer     uint32 `json:"candidatesTokenCount"`
	GeminiThoughts   uint32 `json:"thoughtsTokenCount"`
	GeminiTotal      uint32 `json:"totalTokenCount"`
}

// inputDetails are parts of OpenAI's input.
type inputDetails struct {
	CacheRead  uint32 `json:"cached_tokens"`
	CacheWrite uint32 `json:"cache_write_tokens"`
}

func (c counts) tokens() price.Tokens {
	input := cmp.Or(c.Prompt, c.Input, c.GeminiPrompt+c.GeminiToolPrompt)
	details := cmp.Or(c.PromptDetails, c.InputDetails, inputDetails{CacheRead: c.GeminiCached})
	written := min(details.CacheWrite, input)
	read := min(details.CacheRead, input-written)
	total := cmp.Or(c.Total, c.GeminiTotal)
	return price.Tokens{
		Plain: input - read - written, CacheRead: max(read, c.CacheRead), CacheWrite: max(written, c.CacheWrite),
		// Some providers count reasoning only in the total.
		Output: max(c.Completion, c.Output, c.GeminiAnswer+c.GeminiThoughts, total-min(input, total)),
	}
}

func (u usage) tokens() price.Tokens {
	var sum price.Tokens
	for _, pass := range u.Iterations {
		t := pass.tokens()
		sum = price.Tokens{Plain: sum.Plain + t.Plain, CacheRead: sum.CacheRead + t.CacheRead, CacheWrite: sum.CacheWrite + t.CacheWrite, Output: sum.Output + t.Output}
	}
	return highest(sum, u.counts.tokens())
}

func highest(a, b price.Tokens) price.Tokens {
	return price.Tokens{
		Plain: max(a.Plain, b.Plain), CacheRead: max(a.CacheRead, b.CacheRead), CacheWrite: max(a.CacheWrite, b.CacheWrite), Output: max(a.Output, b.Output),
	}
}
