// Package diffs prints changes for the diff commands of runs and forks.
package diffs

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/report"
)

// Printer prints changes in the form that a command's flags choose.
type Printer struct {
	cmd               *cobra.Command
	asJSON, stat, raw *bool
}

// NewPrinter gives cmd those flags.
func NewPrinter(cmd *cobra.Command) Printer {
	p := Printer{cmd: cmd, asJSON: ui.JSONFlag(cmd)}
	p.stat = cmd.Flags().Bool("stat", false, "only list the changes, with why any is held")
	p.raw = cmd.Flags().Bool("raw", false, "print a patch for git apply, whose bytes a terminal may act on")
	cmd.MarkFlagsMutuallyExclusive("raw", "json")
	return p
}

// Print prints changes, or the note nothing if there are none. A capture is shown only if the user has named paths.
func (p Printer) Print(ctx context.Context, s *transfer.Session, changes []diff.Difference, named bool, nothing string) error {
	cmd := p.cmd
	changes = slices.DeleteFunc(changes, func(d diff.Difference) bool { return d.Capture && (d.Held == "" || d.InFork) && !named })
	switch {
	case *p.asJSON:
		return printPatched(ctx, cmd, s, changes, !*p.stat)
	case len(changes) == 0:
		ui.Notef(cmd, "%s", nothing)
		return nil
	case *p.stat:
		return printDifferences(cmd, changes)
	}
	changes = leaveOut(cmd, changes, "in the capture", func(d diff.Difference) bool { return d.Capture && !named })
	if *p.raw {
		return printApplicable(ctx, cmd, s, leaveOut(cmd, changes, "in .git", inGitDir))
	}
	return printPatches(ctx, cmd, s, changes)
}

// patched is a difference as --json prints it.
type patched struct {
	diff.Difference
	Patch string `json:"patch,omitempty"`
}

func printPatched(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []diff.Difference, patches bool) error {
	list := make([]patched, len(changes))
	for i, c := range changes {
		list[i].Difference = c
	}
	if patches {
		rest := list
		err := diff.Compare(ctx, s, changes, func(c diff.Comparison) error {
			rest[0].Patch, rest = report.Patch(c), rest[1:]
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ui.PrintJSONList(cmd, list)
}

func printDifferences(cmd *cobra.Command, changes []diff.Difference) error {
	rows := ui.NewTable(cmd, "EFFECT", "PATH", "SIZE", "STATE")
	for _, c := range changes {
		effect, size, state := report.Effect(c.Effect), "-", "published"
		if c.Conflict {
			effect += " (conflict)"
		}
		if c.After != nil && !c.IsDir() {
			size = report.Size(c.After.Size)
		}
		if c.Held != "" {
			state = "held: " + c.Held
		}
		rows.Row(effect, report.Name(c.Effect), size, state)
	}
	return rows.Flush()
}

// inGitDir reports whether a path is one that git refuses in a patch.
func inGitDir(d diff.Difference) bool {
	return strings.Contains(strings.ToLower("/"+d.Path+"/"), "/.git/")
}

// leaveOut removes changes from a diff, and names them.
func leaveOut(cmd *cobra.Command, changes []diff.Difference, what string, unwanted func(diff.Difference) bool) []diff.Difference {
	kept := slices.DeleteFunc(slices.Clone(changes), unwanted)
	if n := len(changes) - len(kept); n > 0 {
		ui.Notef(cmd, "not in the diff: %s %s; --stat lists them", report.Count(n, "change"), what)
	}
	return kept
}

func printPatches(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []diff.Difference) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	escaped := false
	err := diff.Compare(ctx, s, changes, func(c diff.Comparison) error {
		patch := report.Patch(c)
		safe := report.SafeContent(patch)
		escaped = escaped || safe != patch
		_, err := io.WriteString(out, safe)
		return err
	})
	if err := cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Review(changes))
	if escaped {
		ui.Notef(cmd, "  some characters are shown as escapes; --raw gives the exact bytes")
	}
	return nil
}

func printApplicable(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []diff.Difference) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	err := diff.CompareUpTo(ctx, s, changes, diff.MaxPatched, func(c diff.Comparison) error {
		patch, missing := report.ApplicablePatch(c)
		_, err := io.WriteString(out, patch)
		if missing != nil {
			return api.WithHint(missing, "name the other paths, and get this one with `grantfs ws export --run`")
		}
		return err
	})
	if err := cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Review(changes))
	return nil
}
