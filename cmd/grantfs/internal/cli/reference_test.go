package cli

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite the reference in docs/cli.md from the help texts")

const (
	manual = "../../../../docs/cli.md"
	marker = "<!-- The rest is made from the help texts: go test ./cmd/grantfs/internal/cli -run Reference -update -->\n"
)

// commands returns the commands below cmd that the help shows, each before its own.
func commands(cmd *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			all = append(append(all, sub), commands(sub)...)
		}
	}
	return all
}

func TestReferenceMatchesHelp(t *testing.T) {
	text, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	preface, _, _ := strings.Cut(string(text), marker)
	want := preface + marker + reference(commands(newRoot(newApp())))
	if *update {
		if err := os.WriteFile(manual, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Errorf("docs/cli.md differs from the help texts\n%s", marker)
	}
}

func reference(all []*cobra.Command) string {
	var b strings.Builder
	b.WriteString("\n## Commands\n\n| Command | Purpose |\n|---|---|\n")
	for _, cmd := range all {
		if !cmd.HasSubCommands() {
			name := strings.TrimPrefix(cmd.CommandPath(), "grantfs ")
			fmt.Fprintf(&b, "| [`%s`](#grantfs-%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		}
	}
	for _, cmd := range all {
		level := strings.Repeat("#", 1+strings.Count(cmd.CommandPath(), " "))
		fmt.Fprintf(&b, "\n%s %s\n\n%s.\n\n```text\n%s\n", level, cmd.CommandPath(), cmd.Short, synopsis(cmd))
		if cmd.Long != "" {
			fmt.Fprintf(&b, "\n%s\n", cmd.Long)
		}
		if flags := cmd.LocalFlags(); flags.HasAvailableFlags() {
			fmt.Fprintf(&b, "\n%s", flags.FlagUsagesWrapped(110))
		}
		b.WriteString("```\n")
		if cmd.Example != "" {
			fmt.Fprintf(&b, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
		}
	}
	return b.String()
}

// mention finds a grantfs command line in a help text, up to whatever ends it.
var mention = regexp.MustCompile("(?:^|[ (])grantfs ((?:[^\n|>)\\\\]|\\\\\n)+)")

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	root := newRoot(newApp())
	for _, cmd := range append(commands(root), root) {
		for _, match := range mention.FindAllStringSubmatch(cmd.Example, -1) {
			line, _, _ := strings.Cut(match[1], " -- ")
			words := strings.Fields(line)
			named, _, err := root.Find(words)
			if err != nil || named.HasSubCommands() {
				t.Errorf("%s: the example %q names no command", cmd.CommandPath(), line)
				continue
			}
			for _, word := range words {
				if name, isFlag := strings.CutPrefix(word, "--"); isFlag && named.Flag(strings.Split(name, "=")[0]) == nil {
					t.Errorf("%s: the example %q has the unknown flag %s", cmd.CommandPath(), line, word)
				}
			}
		}
	}
}
