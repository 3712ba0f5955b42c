package agents

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

// terminal is a window of tmux.
type terminal struct {
	*rig.Rig
	socket string
}

func (w terminal) tmux(args ...string) string {
	return w.Command(append([]string{"tmux", "-u", "-f", "/dev/null", "-S", w.socket}, args...)...).Run().OK()
}

func (w terminal) screen() string { return w.tmux("capture-pane", "-p") }

func (w terminal) await(text string) {
	w.Eventually("the screen shows "+text, func() bool { return strings.Contains(w.screen(), text) })
}

// press sends keys once the screen shows a text. The programs ignore keys that come as soon as a dialog does.
func (w terminal) press(text string, keys ...string) {
	w.await(text)
	w.Sh("/", "sleep 1")
	w.tmux(append([]string{"send-keys"}, keys...)...)
}

func (w terminal) say(text string) {
	// What is typed while a program is still starting may be lost.
	w.Eventually("the screen shows "+text, func() bool {
		w.tmux("send-keys", "C-u")
		w.tmux("send-keys", "-l", text)
		w.Sh("/", "sleep 1")
		return strings.Contains(w.screen(), text)
	})
	w.tmux("send-keys", "Enter")
}

// converse starts the agent with a new home, approves a command, compacts the conversation and goes on with it.
func (a agent) converse(t *testing.T, r *rig.Rig, p *provider, run []string) {
	w := terminal{r, filepath.Join(r.TempDir(), "tmux")}
	r.Put("test.txt", "broken\n")
	w.tmux(slices.Concat([]string{"new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", `"$@"; cat`, "sh"}, run, strings.Fields(a.program))...)
	defer func() {
		if t.Failed() {
			t.Log(w.screen())
		}
		w.tmux("kill-server")
	}()
	for _, dialog := range a.dialogs {
		w.press(dialog[0], dialog[1:]...)
	}
	w.await(a.ready)

	p.then(a.shell(a.risky), modelmock.Reply{Text: "Removed as you asked."})
	w.say(task)
	w.press(a.question, "Enter")
	w.await("Removed as you asked.")
	w.say(a.compact)
	w.await(a.compacted)
	p.then(modelmock.Reply{Text: "Going on from there."})
	w.say("carry on")
	w.await("Going on from there.")
	if !strings.Contains(p.turn(-1), "The test was being mended.") {
		t.Error("the call after the compaction lacks its summary")
	}

	w.say("/exit")
	w.await(": exit 0")
	if _, kept := r.Lookup("test.txt"); kept {
		t.Error("the approved command had no effect")
	}
	lastRun(t, r)
}
