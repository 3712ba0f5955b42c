package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// maxReply bounds the bytes of files, names or output in one reply, to a small part of a model's context.
	maxReply = 32 << 10
	// maxFailure bounds an error, which may repeat what the client sent.
	maxFailure = 4 << 10
)

// What a tool does to its surroundings. Clients decide by this what needs a person's consent.
var (
	readOnly    = sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	additive    = sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	destructive = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	openWorld   = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
)

// toolNames gives the tool that stands for each shell command that grantd's hints name.
var toolNames = strings.NewReplacer(
	"ask from inside the sandbox: grantfs ask ", "call the ask tool for ",
	"`grantfs ws ls`", "the list tool",
)

// forModel returns an error with a hint that a model can follow: it has tools and no shell, and cannot mint.
func forModel(err error) error {
	e := api.Flatten(err)
	steps := strings.Split(toolNames.Replace(e.Hint), "; ")
	for i, step := range steps {
		if strings.HasPrefix(step, "mint ") {
			steps[i] = "your user can " + step
		}
	}
	e.Hint = strings.Join(steps, "; ")
	return e
}

// handler does what a tool is for.
type handler[In, Out any] = func(context.Context, In) (Out, error)

// add offers a tool. The SDK checks its input and output against the schemas of their types.
func add[In, Out any](s *server, name string, effect sdk.ToolAnnotations, description string, do handler[In, Out]) {
	tool := &sdk.Tool{Name: name, Description: description, Annotations: &effect, InputSchema: inputSchema[In](), OutputSchema: schemaOf[Out]()}
	sdk.AddTool(s.Server, tool, func(ctx context.Context, req *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		out, err := do(ctx, in)
		if s.recorder != nil {
			s.recorder.called(ctx, name, req.Params.Arguments, outcome(out, err))
		}
		if err != nil {
			return nil, out, errors.New(report.Clip(forModel(err).Error(), maxFailure))
		}
		// The SDK's own text would show a model every <, > and & of its code as an escape.
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(out)
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text.String()}}}, out, err
	})
}

// outcome returns what the log says about a call's result: its error, or the run or request that it created.
func outcome[Out any](out Out, err error) string {
	if err != nil {
		return "failed: " + err.Error()
	}
	if reply, ok := any(out).(interface{ logNote() string }); ok {
		return reply.logNote()
	}
	return ""
}

// textual describes the types whose JSON is not what their Go type suggests.
var textual = map[reflect.Type]*jsonschema.Schema{
	reflect.TypeFor[[]byte]():          {Type: "string"},
	reflect.TypeFor[grant.Duration]():  {Type: "string", Description: "a time such as 90s, 30m or 2h"},
	reflect.TypeFor[grant.Size]():      {Type: "string", Description: "a size such as 512Mi"},
	reflect.TypeFor[grant.Money]():     {Type: "string", Description: "US dollars, such as 0.50"},
	reflect.TypeFor[grant.Source]():    {Type: "string", Description: "REPO:read, REPO:write or REPO:create"},
	reflect.TypeFor[grant.Mode]():      {Type: "string", Description: "read-only, review or direct"},
	reflect.TypeFor[grant.Network]():   {Type: "string", Description: "open or none"},
	reflect.TypeFor[grant.Isolation](): {Type: "string", Description: "gvisor"},
	reflect.TypeFor[grant.Workspace](): {Type: "string"},
}

func schemaOf[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: textual})
	if err != nil {
		panic(err) // it depends on T alone
	}
	return schema
}

// inputSchema keeps to what every model's API takes: an object has properties, and each of them one type.
func inputSchema[In any]() *jsonschema.Schema {
	schema := schemaOf[In]()
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	for _, field := range schema.Properties {
		if types := slices.DeleteFunc(field.Types, func(t string) bool { return t == "null" }); len(types) == 1 {
			field.Type, field.Types = types[0], nil
		}
		if field.Type == "integer" {
			field.Minimum = new(0.0)
		}
	}
	return schema
}

// budget is how much of maxReply is left for a reply that is a list.
type budget int

// fits subtracts item's size from the budget, and reports whether there was room.
func fits[T any](left *budget, item T) bool {
	text, _ := json.Marshal(item) // it has only strings and numbers
	*left -= budget(len(text))
	return *left >= 0
}
