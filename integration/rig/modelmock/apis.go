package modelmock

import (
	"fmt"
	"strings"
)

func (a answer) chat(includeUsage bool) {
	usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, a.InputTokens, a.OutputTokens, a.InputTokens+a.OutputTokens)
	a.whole(`{"id":"chatcmpl-1","object":"chat.completion","created":1,"model":%s,"choices":[{"index":0,`+
		`"message":{"role":"assistant","content":%s},"finish_reason":"stop"}],"usage":%s}`, a.model, quote(a.Text), usage)
	const chunk = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":%s,"choices":[%s],"usage":%s}`
	for word := range a.words() {
		a.send(chunk, a.model, `{"index":0,"delta":{"role":"assistant","content":`+word+`}}`, "null")
	}
	a.send(chunk, a.model, `{"index":0,"delta":{},"finish_reason":"stop"}`, "null")
	if includeUsage {
		a.send(chunk, a.model, "", usage)
	}
	a.send("data: [DONE]")
}

func (a answer) response() {
	const response = `{"id":"resp_%d","object":"response","created_at":1,"status":%q,"model":%s,"output":[%s],"usage":%s}`
	a.event("response.created", `,"response":`+response, a.ID, "in_progress", a.model, "", "null")
	var items []string
	begin := func(item string) {
		a.event("response.output_item.added", `,"output_index":%d,"item":%s`, len(items), item)
	}
	end := func(item string) {
		a.event("response.output_item.done", `,"output_index":%d,"item":%s`, len(items), item)
		items = append(items, item)
	}
	if a.Reasoning != "" {
		item := fmt.Sprintf(`{"type":"reasoning","id":"rs_%d","summary":[{"type":"summary_text","text":%s}],"encrypted_content":%s}`,
			a.ID, quote(a.Reasoning), a.signature())
		begin(item)
		end(item)
	}
	if a.Text != "" {
		const message = `{"type":"message","id":"msg_%d","role":"assistant","status":"completed","content":[%s]}`
		begin(fmt.Sprintf(message, a.ID, ""))
		for word := range a.words() {
			a.event("response.output_text.delta", `,"item_id":"msg_%d","output_index":%d,"content_index":0,"delta":%s`, a.ID, len(items), word)
		}
		end(fmt.Sprintf(message, a.ID, `{"type":"output_text","text":`+quote(a.Text)+`,"annotations":[]}`))
	}
	if a.Tool != "" {
		kind, member := "function_call", "arguments"
		if a.FreeForm {
			kind, member = "custom_tool_call", "input"
		}
		item := fmt.Sprintf(`{"type":%q,"id":"fc_%d","call_id":"call_%[2]d","status":"completed","name":%q,%q:%s}`, kind, a.ID, a.Tool, member, quote(a.Arguments))
		if a.Namespace != "" {
			item = `{"namespace":` + quote(a.Namespace) + "," + item[1:]
		}
		begin(item)
		end(item)
	}
	usage := fmt.Sprintf(`{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d}`, a.InputTokens, a.OutputTokens, a.InputTokens+a.OutputTokens)
	done := fmt.Sprintf(response, a.ID, "completed", a.model, strings.Join(items, ","), usage)
	a.event("response.completed", `,"response":%s`, done)
	a.whole("%s", done)
}

func (a answer) message() {
	const message = `{"id":"msg_%d","type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,` +
		`"usage":{"input_tokens":%d,"output_tokens":%d}}`
	a.event("message_start", `,"message":`+message, a.ID, a.model, "", "null", a.InputTokens, 1)
	var blocks []string
	begin := func(block string) {
		a.event("content_block_start", `,"index":%d,"content_block":%s`, len(blocks), block)
	}
	delta := func(kind, member, value string) {
		a.event("content_block_delta", `,"index":%d,"delta":{"type":%q,%q:%s}`, len(blocks), kind, member, value)
	}
	end := func(block string) {
		a.event("content_block_stop", `,"index":%d`, len(blocks))
		blocks = append(blocks, block)
	}
	if a.Reasoning != "" {
		begin(`{"type":"thinking","thinking":"","signature":""}`)
		delta("thinking_delta", "thinking", quote(a.Reasoning))
		delta("signature_delta", "signature", a.signature())
		end(`{"type":"thinking","thinking":` + quote(a.Reasoning) + `,"signature":` + a.signature() + `}`)
	}
	if a.Text != "" {
		begin(`{"type":"text","text":""}`)
		for word := range a.words() {
			delta("text_delta", "text", word)
		}
		end(`{"type":"text","text":` + quote(a.Text) + `}`)
	}
	stop := `"end_turn"`
	if a.Tool != "" {
		const use = `{"type":"tool_use","id":"toolu_%d","name":%q,"input":%s}`
		begin(fmt.Sprintf(use, a.ID, a.Tool, "{}"))
		delta("input_json_delta", "partial_json", quote(a.Arguments))
		end(fmt.Sprintf(use, a.ID, a.Tool, a.Arguments))
		stop = `"tool_use"`
	}
	a.event("message_delta", `,"delta":{"stop_reason":%s},"usage":{"input_tokens":null,"output_tokens":%d}`, stop, a.OutputTokens)
	a.event("message_stop", "")
	a.whole(message, a.ID, a.model, strings.Join(blocks, ","), stop, a.InputTokens, a.OutputTokens)
}

func (a answer) gemini() {
	const chunk = `{"candidates":[{"content":{"role":"model","parts":[%s]}%s}],"usageMetadata":{"promptTokenCount":%d%s}}`
	var parts []string
	add := func(part string) {
		a.send("data: "+chunk, part, "", a.InputTokens, "")
		parts = append(parts, part)
	}
	if a.Reasoning != "" {
		add(`{"thought":true,"text":` + quote(a.Reasoning) + `}`)
	}
	if a.Broken {
		return // Gemini CLI tries again only after a stream that ends before any text
	}
	if a.Text != "" {
		for word := range a.words() {
			add(`{"text":` + word + `}`)
		}
	}
	if a.Tool != "" {
		add(fmt.Sprintf(`{"functionCall":{"name":%q,"args":%s},"thoughtSignature":%s}`, a.Tool, a.Arguments, a.signature()))
	}
	const stop = `,"finishReason":"STOP"`
	usage := fmt.Sprintf(`,"candidatesTokenCount":%d,"totalTokenCount":%d`, a.OutputTokens, a.InputTokens+a.OutputTokens)
	a.send("data: "+chunk, `{"text":""}`, stop, a.InputTokens, usage)
	a.whole(chunk, strings.Join(parts, ","), stop, a.InputTokens, usage)
}
