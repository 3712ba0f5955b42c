package integration

import (
	"context"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// mcpAgent is the SDK's client, connected to a process that serves MCP.
type mcpAgent struct {
	*mcp.ClientSession
	t   *testing.T
	cmd *exec.Cmd
}

// toolArgs are the arguments of a call.
type toolArgs map[string]any

// toolReply has the fields of every tool's reply.
type toolReply struct {
	Version, Text, Link, Outcome, Stdout, Stderr, Summary, Run, Token, ID, State, Answer string

	Base64     []byte
	NextOffset int64  `json:"next_offset"`
	NextAfter  string `json:"next_after"`
	TimedOut   bool   `json:"timed_out"`
	Cut        bool
	Status     int
	Published  int
	Refusals   []string
	Entries    []struct{ Path, Link, SHA256 string }
	Matches    []struct {
		Path string
		Line int
	}
	Grant struct {
		Allow []string `json:"allow_patterns"`
	}

	// shown is the text that a model would see, and failed says whether it is an error.
	shown  string
	failed bool
}

func startMCP(t *testing.T, command ...string) *mcpAgent {
	t.Helper()
	a, err := tryMCP(t, command...)
	if err != nil {
		t.Fatalf("cannot connect: %v", err)
	}
	return a
}

func tryMCP(t *testing.T, command ...string) (*mcpAgent, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = t.Output()
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = session.Close() }) // a test that checks the exit status has closed it already
	return &mcpAgent{session, t, cmd}, nil
}

func serveGrant(t *testing.T, token string, flags ...string) *mcpAgent {
	t.Helper()
	return startMCP(t, append([]string{"grantfs", "mcp", "--grant", token}, flags...)...)
}

// try makes a call, and may be used from any goroutine.
func (a *mcpAgent) try(ctx context.Context, tool string, in toolArgs) (reply toolReply) {
	result, err := a.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: in})
	if err != nil {
		return toolReply{shown: err.Error(), failed: true}
	}
	reply.shown, reply.failed = result.Content[0].(*mcp.TextContent).Text, result.IsError
	if !reply.failed {
		if err := json.Unmarshal([]byte(reply.shown), &reply); err != nil || result.StructuredContent == nil {
			a.t.Errorf("%s gave no structured reply: %.500s: %v", tool, reply.shown, err)
		}
	}
	return reply
}

// start makes a call in the background.
func (a *mcpAgent) start(ctx context.Context, tool string, in toolArgs) <-chan toolReply {
	done := make(chan toolReply, 1)
	go func() { done <- a.try(ctx, tool, in) }()
	return done
}

func (a *mcpAgent) call(tool string, in toolArgs) toolReply {
	a.t.Helper()
	reply := a.try(a.t.Context(), tool, in)
	if reply.failed {
		a.t.Fatalf("%s %.200v: %s", tool, in, reply.shown)
	}
	return reply
}

func (a *mcpAgent) refused(tool string, in toolArgs, messages ...string) {
	a.t.Helper()
	reply := a.try(a.t.Context(), tool, in)
	for _, message := range messages {
		if !reply.failed || !strings.Contains(reply.shown, message) {
			a.t.Errorf("%s %.200v: want an error with %q, got %.500s", tool, in, message, reply.shown)
		}
	}
}

// offers requires exactly these tools. The name of one that claims to be read-only ends with a question mark.
func (a *mcpAgent) offers(want string) {
	a.t.Helper()
	var names []string
	for tool, err := range a.Tools(a.t.Context(), nil) {
		if err != nil {
			a.t.Fatal(err)
		}
		if tool.Annotations.ReadOnlyHint {
			tool.Name += "?"
		}
		names = append(names, tool.Name)
	}
	wantEqual(a.t, "the tools", strings.Join(names, " "), want)
}
