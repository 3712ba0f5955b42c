package agents

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

const (
	subtaskAnswer = "there are forty-one widgets"
	summary       = "<summary>The test was being mended.</summary>"
	outputTokens  = 200
)

// provider gives the main agent's calls the replies in its script, and answers the others by their kind.
type provider struct {
	t *testing.T

	mu     sync.Mutex
	script []modelmock.Reply
	// turns are the bodies of the main agent's calls.
	turns []string
	// calls counts those that generate, and inputTokens what was reported by those of them that were not broken.
	calls, inputTokens int
}

func (p *provider) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if got := req.Header.Get("Authorization") + req.Header.Get("X-Api-Key") + req.Header.Get("X-Goog-Api-Key"); strings.TrimPrefix(got, "Bearer ") != platformKey {
		p.t.Errorf("%s came with the key %q", req.URL, got)
	}
	p.choose(req.URL.Path, modelmock.Body(req)).ServeHTTP(w, req)
}

func (p *provider) choose(path, body string) (reply modelmock.Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	input := len(body) / 4
	has := func(text string) bool { return strings.Contains(body, text) }
	switch {
	case strings.HasSuffix(strings.ToLower(path), "tokens"):
		return modelmock.Reply{InputTokens: input}
	case has(`"responseMimeType":"application/json"`): // Gemini CLI asks a small model which one should answer
		reply.Text = `{"complexity_reasoning":"simple","complexity_score":1,"reasoning":"simple","model_choice":"flash","next_speaker":"user"}`
	case has(`"type":"json_schema"`): // Codex asks for a title
		reply.Text = `{"title":"A mend"}`
	case has(subtask) && !has(task):
		reply.Text = subtaskAnswer
		if has(`"complete_task"`) {
			reply = tool("complete_task", `{"result":{"response":%q}}`, subtaskAnswer)
		}
	case has(`"tools":[{`) && len(p.script) > 0:
		reply, p.script, p.turns = p.script[0], p.script[1:], append(p.turns, body)
		reply.Reasoning = "Let me think."
	default: // a title, or a compaction
		reply.Text = summary
	}
	p.calls++
	reply.ID, reply.InputTokens, reply.OutputTokens = p.calls, input, outputTokens
	if !reply.Broken {
		p.inputTokens += input
	}
	return reply
}

func (p *provider) then(replies ...modelmock.Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.script = append(p.script, replies...)
}

// turn returns the body of the main agent's nth call, or with -1 that of its last.
func (p *provider) turn(n int) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.turns[(n+len(p.turns))%len(p.turns)]
}
