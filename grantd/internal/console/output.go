package console

import (
	"bytes"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxShownOutput is how much of the end of a run's output a page has, and maxSearchedOutput how much is searched for the answer.
	maxShownOutput    = 64 << 10
	maxSearchedOutput = 512 << 10
)

// output is the end of what a run has printed.
type output struct {
	Text string
	// Answer is what a coding agent said last, once its run has ended.
	Answer string
	// Note says why Text is not all of it.
	Note string
}

// terminalCodes matches the sequences that set colours and move the cursor. Any others are shown as escapes.
var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// outputOf fetches a run's output from the offset in from, and moves that on to where the next fetch can start.
func (v *visit) outputOf(run api.Run, from *atomic.Int64) (o output, _ error) {
	if run.Kind != api.KindSandbox {
		return o, nil
	}
	var all, stdout []byte
	var end int64
	err := v.client.Output(v.ctx, run.ID, from.Load(), false, func(p api.OutputPiece) error {
		all, end = append(all, p.Data...), p.End()
		if p.Stream == api.Stdout {
			stdout = append(stdout, p.Data...)
		}
		return nil
	})
	if code := api.CodeOf(err); code == api.CodeDenied || code == api.CodeNotFound {
		return output{Note: api.Flatten(err).Message}, nil
	} else if err != nil {
		return o, err
	}
	from.Store(max(end-maxSearchedOutput, 0))
	if run.State != api.StateRunning {
		o.Answer = finalAnswer(run.Command, terminalCodes.ReplaceAll(stdout[max(len(stdout)-maxSearchedOutput, 0):], nil))
	}
	all = all[max(len(all)-maxShownOutput, 0):]
	if end == 0 {
		o.Note = "It has printed nothing."
	} else if int64(len(all)) < end {
		o.Note = "This is only the end of it; grantfs logs prints all that is kept."
	}
	o.Text = string(terminalCodes.ReplaceAll(all, nil))
	return o, nil
}

// agentMessage has the members in which coding agents put an answer when they print JSON.
type agentMessage struct {
	Type     string
	Result   string                      // Claude Code
	Item     struct{ Type, Text string } // Codex
	Part     struct{ Text string }       // opencode
	Response string                      // Gemini CLI
}

func (m agentMessage) answer() string {
	switch {
	case m.Type == "result":
		return m.Result
	case m.Type == "item.completed" && m.Item.Type == "agent_message":
		return m.Item.Text
	case m.Type == "text":
		return m.Part.Text
	}
	return m.Response
}

// plainAgents print only their answer to standard output, unless they are asked for JSON.
var plainAgents = []string{"claude", "codex", "gemini", "opencode"}

// finalAnswer returns what a coding agent said last in its standard output, or "" if that is not one's.
func finalAnswer(command []string, stdout []byte) string {
	isJSON := false
	for _, text := range slices.Backward(append(bytes.Split(stdout, []byte("\n")), stdout)) {
		var m agentMessage
		if json.Unmarshal(text, &m) != nil {
			continue
		}
		if answer := m.answer(); answer != "" {
			return answer
		}
		isJSON = isJSON || m.Type != ""
	}
	// The agent may follow an image's entry point.
	isAgent := slices.ContainsFunc(command[:min(len(command), 2)], func(word string) bool { return slices.Contains(plainAgents, path.Base(word)) })
	if isJSON || !isAgent || len(stdout) > maxShownOutput {
		return ""
	}
	return strings.TrimSpace(string(stdout))
}
