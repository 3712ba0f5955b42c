// Package runs has the commands that inspect runs and receipts, and review or undo what a run changed.
package runs

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/sandbox"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// Command returns `grantfs runs`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "See what runs did, and review held changes",
		Long: `A run is one use of a grant: a sandbox, a mount or a ws command. RUN is its id, the
start of it, or "last", which skips commands that only looked or reviewed. Changes are
held in review mode, after a conflict and when a run is stopped.`,
	}
	cmd.AddCommand(lsCommand(a), showCommand(a), explainCommand(a), reportCommand(a), privateCommand(a),
		diffCommand(a), applyCommand(a), discardCommand(a), pullCommand(a),
		rmCommand(a), undoCommand(a), sandbox.ReplayCommand(a), sandbox.ResumeCommand(a))
	return cmd
}

func lsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the runs that match every flag, newest first",
		Long:  `A TIME is a date, a date and time, or how long ago: 2030-01-31, "2030-01-31 09:00", 90m.`,
		Example: `  grantfs runs ls --held
  grantfs runs ls --path src/main.go
  grantfs runs ls --agent builder --since 24h`,
		Args: ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	flags := cmd.Flags()
	var filter api.RunFilter
	flags.IntVarP(&filter.Limit, "limit", "n", 50, "list at most `N` runs")
	flags.Func("path", "that changed `PATH`, or a file below it", func(typed string) (err error) {
		filter.Path, err = grant.CleanPath(typed)
		return err
	})
	flags.StringVar(&filter.Agent, "agent", "", "of the agent `NAME`")
	flags.StringVar(&filter.User, "user", "", "on behalf of the user `NAME`")
	flags.StringVar(&filter.Grant, "grant", "", "under the grant with this `ID`, or one delegated from it")
	flags.StringVar(&filter.Pod, "pod", "", "of the pod `NAME`")
	flags.StringVar(&filter.Container, "container", "", "of the container with this `ID`")
	flags.StringVar(&filter.Node, "node", "", "on the node `NAME`")
	flags.StringVar((*string)(&filter.State), "state", "", "in a `STATE`: running, finished, lost or refused")
	held := flags.Bool("held", false, "whose changes wait for review")
	flags.Func("since", "that started at `TIME` or later", timeFlag(&filter.Since))
	flags.Func("until", "that started before `TIME`", timeFlag(&filter.Until))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if filter.Limit < 1 {
			return ui.Misuse("--limit must be at least 1")
		}
		if *held {
			filter.Review = api.ReviewHeld
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		runs, err := client.Runs(cmd.Context(), filter)
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSONList(cmd, runs)
		}
		return printRuns(cmd, runs, filter.State == api.StateRefused)
	}
	return cmd
}

func printRuns(cmd *cobra.Command, runs []api.Run, refused bool) error {
	rows := ui.NewTable(cmd, "RUN", "STARTED", "KIND", "AGENT", "USER", "GRANT", "WORKSPACE", "STATUS", ui.Either(refused, "REASON", "COMMAND"))
	for _, run := range runs {
		workspace := ui.Either(run.Grant == "", "", run.Workspace.String())
		reason, _, _ := strings.Cut(run.Refusal, "\n")
		status := strings.TrimSuffix(report.Status(run)+", "+string(run.Review), ", ")
		rows.Row(report.ShortID(run.ID), humanize.Time(run.Started), string(run.Kind), run.Agent, run.User, report.ShortID(run.Grant),
			workspace, status, cmp.Or(reason, report.Clip(report.Command(run.Command), commandWidth)))
	}
	return rows.Flush()
}

// timeFlag returns the parser of a flag that takes a TIME.
func timeFlag(moment *time.Time) func(string) error {
	return func(text string) (err error) {
		var ago grant.Duration
		if ago.UnmarshalText([]byte(text)) == nil {
			*moment = time.Now().Add(-time.Duration(ago))
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			*moment, err = time.ParseInLocation(layout, text, time.Local)
			if err == nil {
				return nil
			}
		}
		return errors.New("give a date, a date and time, or how long ago, such as 2030-01-31 or 90m")
	}
}

// commandWidth is how many characters of a command a table shows.
const commandWidth = 48

func showCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show RUN",
		Short: "Show a run's timeline, and what it read, wrote and was refused",
		Example: `  grantfs runs show last
  grantfs runs show 7f3a --events`,
		Args: ui.Args("RUN"),
	}
	asJSON := ui.JSONFlag(cmd)
	events := cmd.Flags().Bool("events", false, "print every event instead; with --json, one a line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		if *events {
			return printEvents(cmd, client, args[0], *asJSON)
		}
		summary, err := report.Summarize(cmd.Context(), client, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, summary)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), summary.Detail())
		return err
	}
	return cmd
}

func printEvents(cmd *cobra.Command, client *api.Client, ref string, asJSON bool) error {
	run, err := client.FindRun(cmd.Context(), ref)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	err = client.Events(cmd.Context(), run.ID, func(e receipt.Event) error {
		if asJSON {
			return ui.WriteJSON(out, e, "")
		}
		_, err := fmt.Fprintln(out, report.Event(e))
		return err
	})
	return cmp.Or(out.Flush(), err)
}

func explainCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain RUN PATH",
		Short: "Say what became of one path in a run, and why",
		Long: `A directory sums up all below it. For a path that the run never touched, it says what
the grant allowed. An absolute PATH outside /workspace is first looked for in the
capture.`,
		Example: `  grantfs runs explain last src/main.go
  grantfs runs explain last /tmp/note`,
		Args: ui.Args("RUN", "PATH"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := grant.CleanPath(args[1])
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		explanation, err := report.Explain(cmd.Context(), client, args[0], path, outsideWorkspace(args[1]))
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, explanation)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), explanation)
		return err
	}
	return cmd
}

// outsideWorkspace reports whether a typed path could be one in a sandbox's root file system.
func outsideWorkspace(typed string) bool {
	return strings.HasPrefix(typed, "/") && typed != "/" && !strings.HasPrefix(typed+"/", "/workspace/")
}
