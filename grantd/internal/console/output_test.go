package console

import (
	"strings"
	"testing"
)

func TestFinalAnswer(t *testing.T) {
	for _, c := range []struct{ program, stdout, want string }{
		{"claude", `{"type":"assistant"}` + "\n" + `{"type":"result","result":"done"}` + "\n", "done"},
		{"sh", `{"type":"item.completed","item":{"type":"agent_message","text":"first"}}` + "\n" +
			`{"type":"item.completed","item":{"type":"agent_message","text":"last"}}` + "\n" +
			`{"type":"item.completed","item":{"type":"reasoning","text":"no"}}` + "\n" + `{"type":"turn.completed"}`, "last"},
		{"opencode", `{"type":"text","part":{"text":"done"}}` + "\n" + `{"type":"step_finish","part":{}}`, "done"},
		{"gemini", "{\n  \"response\": \"done\"\n}\n", "done"},
		{"/usr/bin/codex", "It is\ndone.\n", "It is\ndone."},
		{"claude", `{"type":"assistant"}`, ""},
		{"entrypoint.sh claude -p", "done\n", "done"},
		{"make", "ok\n", ""},
	} {
		if got := finalAnswer(strings.Fields(c.program), []byte(c.stdout)); got != c.want {
			t.Errorf("the answer of %s in %q is %q, want %q", c.program, c.stdout, got, c.want)
		}
	}
}
