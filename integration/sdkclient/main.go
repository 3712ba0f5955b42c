//go:build sdkclient

// Command sdkclient runs in a test's sandbox. It makes each kind of model call through the official clients, with no
// option set, and prints what came of it. Its build tag spares other builds the clients' size.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
)

var (
	ctx    = context.Background()
	gpt    = openai.NewClient()
	claude = anthropic.NewClient()
)

var calls = map[string]func() (string, error){
	"chat": func() (string, error) { return chat("gpt-mock") },
	"chat-stream": func() (string, error) {
		stream := gpt.Chat.Completions.NewStreaming(ctx, chatParams("gpt-mock"))
		return pieces(stream, func(c openai.ChatCompletionChunk) string { return c.Choices[0].Delta.Content })
	},
	"response": func() (string, error) {
		reply, err := gpt.Responses.New(ctx, responseParams)
		if err != nil {
			return "", err
		}
		return reply.OutputText(), nil
	},
	"response-stream": func() (string, error) {
		return pieces(gpt.Responses.NewStreaming(ctx, responseParams), func(e responses.ResponseStreamEventUnion) string { return e.Delta })
	},
	"embedding": func() (string, error) {
		reply, err := gpt.Embeddings.New(ctx, openai.EmbeddingNewParams{
			Model: "embed-mock", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"hello"}},
		})
		if err != nil {
			return "", err
		}
		return fmt.Sprint(reply.Data[0].Embedding), nil
	},
	"list": func() (string, error) {
		var names []string
		models := gpt.Models.ListAutoPaging(ctx)
		for models.Next() {
			names = append(names, models.Current().ID)
		}
		return fmt.Sprint(names), models.Err()
	},
	"message": message,
	"message-stream": func() (string, error) {
		return pieces(claude.Messages.NewStreaming(ctx, messageParams()), func(e anthropic.MessageStreamEventUnion) string { return e.Delta.Text })
	},
	"count": func() (string, error) {
		reply, err := claude.Messages.CountTokens(ctx, anthropic.MessageCountTokensParams{Model: "claude-mock", Messages: messageParams().Messages})
		if err != nil {
			return "", err
		}
		return fmt.Sprint(reply.InputTokens), nil
	},

	"other-model": func() (string, error) { return chat("o-dear") },
	"long": func() (string, error) {
		params := chatParams("gpt-mock")
		params.Messages = append(params.Messages, openai.UserMessage(strings.Repeat("word ", 20_000)))
		_, err := gpt.Chat.Completions.New(ctx, params)
		return "", err
	},
	"files": func() (string, error) {
		_, err := gpt.Files.List(ctx, openai.FileListParams{})
		return "", err
	},
}

func main() {
	for _, name := range os.Args[1:] {
		fmt.Print(name, ": ")
		text, err := calls[name]()
		if e, ok := errors.AsType[*openai.Error](err); ok {
			text = fmt.Sprint(e.StatusCode, " ", e.Type, " ", e.Message)
		} else if e, ok := errors.AsType[*anthropic.Error](err); ok {
			text = fmt.Sprint(e.StatusCode, " ", e.Type(), " ", e.Message)
		} else if err != nil {
			text = err.Error()
		}
		fmt.Println(text)
	}
}

// pieces prints each piece of a stream's text as it arrives.
func pieces[T any](stream interface {
	Next() bool
	Current() T
	Err() error
}, text func(T) string) (string, error) {
	for stream.Next() {
		if piece := text(stream.Current()); piece != "" {
			fmt.Printf("<%s>", piece)
		}
	}
	return "", stream.Err()
}

func chatParams(model string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model:    model,
		Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage("be brief"), openai.UserMessage("hello")},
		Tools:    []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "look"})},
	}
}

func chat(model string) (string, error) {
	reply, err := gpt.Chat.Completions.New(ctx, chatParams(model))
	if err != nil {
		return "", err
	}
	return reply.Choices[0].Message.Content, nil
}

var responseParams = responses.ResponseNewParams{Model: "gpt-mock", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("hello")}}

func messageParams() anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: "claude-mock", MaxTokens: 100,
		System: []anthropic.TextBlockParam{{Text: "be brief", CacheControl: anthropic.NewCacheControlEphemeralParam()}},
		Messages: []anthropic.MessageParam{
			anthropic.NewUserMessage(anthropic.NewTextBlock("hello")),
			anthropic.NewAssistantMessage(anthropic.NewToolUseBlock("t1", map[string]string{"URL": "here"}, "look")),
			anthropic.NewUserMessage(anthropic.NewToolResultBlock("t1", "nothing", false)),
		},
	}
}

func message() (string, error) {
	reply, err := claude.Messages.New(ctx, messageParams())
	if err != nil {
		return "", err
	}
	return reply.Content[0].Text, nil
}
