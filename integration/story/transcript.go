// Package story has three generations of agents work under one root grant, on real containers, and checks each step. It
// is both an end-to-end test and the second half of the demo.
package story

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/term"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/githost"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

// tokenLine is how a sandbox hands a child's token to whoever starts that child.
var tokenLine = regexp.MustCompile(`(?m)^([A-Z]+)=(eyJ\S+)\n`)

// Transcript is a rig with a model provider and a git host. It prints each command that it runs, and the output.
type Transcript struct {
	*rig.Rig
	t      rig.T
	out    io.Writer
	models *modelmock.Server
	git    *githost.Server
	env    []string
}

// NewTranscript starts a rig that stops with t.
func NewTranscript(t rig.T, out io.Writer) *Transcript {
	repos, err := os.MkdirTemp("", "grantfs-story-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	s := &Transcript{t: t, out: out, models: modelmock.Start(), git: githost.Start(repos)}
	t.Cleanup(func() {
		s.models.Close()
		s.git.Close()
		_ = os.RemoveAll(repos) // only a temporary directory
	})
	s.Rig = rig.New(t, rig.Options{Builtin: true, Grantd: s.models.Config() + s.git.Config()})
	return s
}

// Heading starts a step.
func Heading(out io.Writer, text string) {
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	fmt.Fprintf(out, "\n%s\n", text)
}

// Set gives later commands a variable.
func (s *Transcript) Set(name, value string) { s.env = append(s.env, name+"="+value) }

// Keep prints a command, and sets a variable to its output.
func (s *Transcript) Keep(name, line string) {
	fmt.Fprintf(s.out, "$ %s=$(%s)\n", name, line)
	s.Set(name, s.script(line).Run().OK())
}

// Show shows a command, which must succeed, and its output.
func (s *Transcript) Show(line string) rig.Result { return s.end(s.start(line)).Exits(0) }

func (s *Transcript) script(line string) *rig.Cmd {
	cmd := s.Script(rig.Source(), line)
	cmd.Env = s.env
	return cmd
}

// shownCommand is a running command, with a record of which lines of its output have been shown.
type shownCommand struct {
	*rig.Process
	shown map[string]int
}

func (s *Transcript) start(line string) *shownCommand {
	fmt.Fprintln(s.out, "$", line)
	return &shownCommand{s.script(line).Start(), map[string]int{}}
}

// await waits for a command to print text, and shows what it has printed since.
func (s *Transcript) await(c *shownCommand, text string) {
	c.Await(text)
	s.showNewLines(c)
}

func (s *Transcript) end(c *shownCommand) rig.Result {
	res := c.Wait()
	s.showNewLines(c)
	return res
}

// showNewLines shows a command's new lines. It keeps the tokens among them as variables, out of sight.
func (s *Transcript) showNewLines(c *shownCommand) {
	seen := map[string]int{}
	for line := range strings.Lines(c.Output()) {
		seen[line]++
		if seen[line] <= c.shown[line] {
			continue
		}
		if token := tokenLine.FindStringSubmatch(line); token != nil {
			s.Set(token[1], token[2])
			line = token[1] + "=eyJ...\n"
		}
		fmt.Fprint(s.out, line)
	}
	c.shown = seen
}
