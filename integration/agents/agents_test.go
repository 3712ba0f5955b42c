package agents

import (
	"fmt"

	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

// agent is how one program is started, and what its tools are called.
type agent struct {
	// provider is the built-in one whose key is set, and models the pattern that is granted.
	provider, models string
	// headless is followed by the task. It has only the flags that the program's own manual gives for unattended work.
	headless []string
	// shell calls the tool that runs a command, and delegate the tools that start a sub-agent and wait for it.
	shell    func(command string) modelmock.Reply
	delegate []modelmock.Reply

	// program starts it in a terminal. Each of dialogs is then answered with its keys, before the screen shows ready.
	program string
	dialogs [][]string
	ready   string
	// risky is a command for which it asks permission by default, with a dialog that shows question.
	risky, question string
	// compact is the command that summarises the conversation, and compacted what the screen shows after it.
	compact, compacted string
}

const (
	task    = "fix the test"
	subtask = "count the widgets"
)

func tool(name, format string, args ...any) modelmock.Reply {
	return modelmock.Reply{Tool: name, Arguments: fmt.Sprintf(format, args...)}
}

func inNamespace(name string, r modelmock.Reply) modelmock.Reply {
	r.Namespace = name
	return r
}

var claude = agent{
	provider: "anthropic", models: "claude-*",
	headless: []string{"claude", "-p", "--dangerously-skip-permissions"},
	shell:    func(command string) modelmock.Reply { return tool("Bash", `{"command":%q}`, command) },
	delegate: []modelmock.Reply{tool("Agent", `{"description":"count","prompt":%q,"run_in_background":false}`, subtask)},

	program: "claude --permission-mode default",
	dialogs: [][]string{{"text style", "Enter"}, {"Security notes", "Enter"}, {"trust this folder", "Down", "Enter"}},
	ready:   "for shortcuts",
	risky:   "rm -f test.txt", question: "Do you want to proceed?",
	compact: "/compact", compacted: "Compacted",
}

var codex = agent{
	provider: "openai", models: "gpt-*",
	headless: []string{"codex", "exec"},
	shell: func(command string) modelmock.Reply {
		call := tool("exec", `text(await tools.exec_command({cmd: %q}))`, command)
		call.FreeForm = true
		return call
	},
	delegate: []modelmock.Reply{
		inNamespace("collaboration", tool("spawn_agent", `{"task_name":"count","message":%q,"fork_turns":"none"}`, subtask)),
		inNamespace("collaboration", tool("wait_agent", `{"timeout_ms":60000}`)),
	},

	program: "codex",
	dialogs: [][]string{{"Trust", "Enter"}},
	ready:   "for shortcuts",
	risky:   "rm -f test.txt", question: "Would you like to run",
	compact: "/compact", compacted: "compacted",
}

var opencode = agent{
	provider: "anthropic", models: "claude-*",
	headless: []string{"opencode", "run"},
	shell: func(command string) modelmock.Reply {
		return tool("bash", `{"command":%q,"description":"work"}`, command)
	},
	delegate: []modelmock.Reply{tool("task", `{"description":"count","prompt":%q,"subagent_type":"general"}`, subtask)},

	program: "opencode",
	ready:   "Ask anything",
	risky:   "rm -f test.txt /opt/other", question: "Permission required",
	compact: "/compact", compacted: "Compaction",
}

var gemini = agent{
	provider: "google", models: "gemini-*",
	headless: []string{"gemini", "--yolo", "-p"},
	shell:    func(command string) modelmock.Reply { return tool("run_shell_command", `{"command":%q}`, command) },
	delegate: []modelmock.Reply{tool("invoke_agent", `{"agent_name":"generalist","prompt":%q}`, subtask)},

	program: "gemini",
	ready:   "Type your message",
	risky:   "rm -f test.txt", question: "Allow",
	compact: "/compress", compacted: "ompress",
}
