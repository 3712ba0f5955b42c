package cli

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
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
	want := preface + marker + reference(commands(newRoot(app.New())))
	if *update {
		if err := os.WriteFile(manual, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Errorf("docs/cli.md differs from the help texts\n%s", marker)
	}
}

// reference lists the shared flags once, and then each command with the flags that are its own.
func reference(all []*cobra.Command) string {
	var sections strings.Builder
	groups := map[string]*pflag.FlagSet{}
	for _, cmd := range all {
		own := new(pflag.FlagSet)
		var shared []string
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			names := f.Annotations[ui.SharedAs]
			if names == nil {
				own.AddFlag(f)
				return
			}
			group := cmp.Or(groups[names[0]], new(pflag.FlagSet))
			if group.Lookup(f.Name) == nil {
				group.AddFlag(f)
			}
			groups[names[0]] = group
			shared = append(shared, names...)
		})
		slices.Sort(shared)
		sections.WriteString(section(cmd, slices.Compact(shared), own))
	}
	text := "\n## Shared flags\n\n```text\n"
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if !strings.HasPrefix(name, "-") {
			text += "\n" + name + ":\n"
		}
		text += flagLines(groups[name])
	}
	return text + "```\n" + sections.String()
}

func section(cmd *cobra.Command, shared []string, own *pflag.FlagSet) string {
	level := strings.Repeat("#", 1+strings.Count(cmd.CommandPath(), " "))
	usage := strings.TrimPrefix(ui.Synopsis(cmd), "grantfs ")
	prose := cmd.Short + ". " + cmd.Long
	if len(shared) > 0 {
		prose += " Takes " + strings.Join(shared, ", ") + "."
	}
	text := fmt.Sprintf("\n%s `%s`\n\n%s\n", level, usage, strings.Join(strings.Fields(prose), " "))
	if own.HasAvailableFlags() {
		text += "\n```text\n" + flagLines(own) + "```\n"
	}
	return text
}

func flagLines(flags *pflag.FlagSet) string {
	var b strings.Builder
	columns := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for line := range strings.Lines(flags.FlagUsages()) {
		name, usage, _ := strings.Cut(strings.TrimSpace(line), "   ")
		fmt.Fprintf(columns, "%s\t%s\n", name, strings.TrimSpace(usage))
	}
	columns.Flush()
	return b.String()
}

// mention finds a grantfs command line in a help text, up to whatever ends it.
var mention = regexp.MustCompile("(?:^|[ (])grantfs ((?:[^\n|>)\\\\]|\\\\\n)+)")

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	root := newRoot(app.New())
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
