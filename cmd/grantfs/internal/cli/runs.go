package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func runsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "runs",
		GroupID: groupWork,
		Short:   "See what runs did, and deal with held changes",
		Long: `A run is one use of a grant: a sandbox, a mount or a ws command. RUN is its id, the
start of its id, or "last", which passes over commands that only looked or reviewed.

Changes are held, not published, in review mode, after a conflict with another writer,
and when a run is stopped. They wait in the bucket until someone applies or discards them.`,
	}
	cmd.AddCommand(runsLsCommand(a), runsShowCommand(a), runsExplainCommand(a), runsReportCommand(a), runsPrivateCommand(a),
		runsDiffCommand(a), runsApplyCommand(a), runsDiscardCommand(a),
		runsUndoCommand(a), runsReplayCommand(a), runsResumeCommand(a))
	return cmd
}

func runsLsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List runs, newest first",
		Long: `List the runs that you may see and that match every flag. Starts that were refused are
listed, with their reasons, by --state refused.

A TIME is a date, a date and time, or how long ago: 2030-01-31, "2030-01-31 09:00",
2030-01-31T09:00:00Z, 90m.`,
		Example: `  grantfs runs ls --path src/main.go
  grantfs runs ls --agent builder --since 24h`,
		Args: positional(),
	}
	asJSON, flags := jsonFlag(cmd), cmd.Flags()
	var filter api.RunFilter
	flags.IntVarP(&filter.Limit, "limit", "n", 50, "list at most `N` runs")
	flags.Func("path", "only runs that changed `PATH`, or a file below it", func(typed string) (err error) {
		filter.Path, err = grant.CleanPath(typed)
		return err
	})
	flags.StringVar(&filter.Agent, "agent", "", "only runs of the agent `NAME`")
	flags.StringVar(&filter.User, "user", "", "only runs on behalf of the user `NAME`")
	flags.StringVar(&filter.Grant, "grant", "", "only runs under the grant with this `ID`, or one delegated from it")
	flags.StringVar(&filter.Pod, "pod", "", "only runs of the pod `NAME`")
	flags.StringVar(&filter.Container, "container", "", "only runs of the container with this `ID`")
	flags.StringVar(&filter.Node, "node", "", "only runs on the node `NAME`")
	flags.StringVar((*string)(&filter.State), "state", "", "only runs in a `STATE`: running, finished, lost or refused")
	flags.Func("since", "only runs that started at `TIME` or later", timeInto(&filter.Since))
	flags.Func("until", "only runs that started before `TIME`", timeInto(&filter.Until))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if filter.Limit < 1 {
			return misuse("--limit must be at least 1")
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		runs, err := client.Runs(cmd.Context(), filter)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSONList(cmd, runs)
		}
		return printRuns(cmd, runs, filter.State == api.StateRefused)
	}
	return cmd
}

func printRuns(cmd *cobra.Command, runs []api.Run, refused bool) error {
	rows := newTable(cmd, "RUN", "STARTED", "KIND", "AGENT", "USER", "GRANT", "WORKSPACE", "STATUS", either(refused, "REASON", "COMMAND"))
	for _, run := range runs {
		workspace := either(run.Grant == "", "", run.Workspace.String())
		reason, _, _ := strings.Cut(run.Refusal, "\n")
		rows.row(report.ShortID(run.ID), humanize.Time(run.Started), string(run.Kind), run.Agent, run.User, report.ShortID(run.Grant),
			workspace, report.Status(run), cmp.Or(reason, report.Clip(report.Command(run.Command), commandWidth)))
	}
	return rows.flush()
}

// timeInto returns the parser of a flag that takes a TIME.
func timeInto(moment *time.Time) func(string) error {
	return func(text string) (err error) {
		var ago grant.Duration
		if ago.UnmarshalText([]byte(text)) == nil {
			*moment = time.Now().Add(-time.Duration(ago))
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			if *moment, err = time.ParseInLocation(layout, text, time.Local); err == nil {
				return nil
			}
		}
		return errors.New("give a date, a date and time, or how long ago, such as 2030-01-31 or 90m")
	}
}

// commandWidth is how many characters of a command a table shows.
const commandWidth = 48

func runsShowCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show RUN",
		Short: "Show a run's timeline, and what it read, wrote and was refused",
		Long: `Show who ran what under which grant, what happened in which order, and where each path
that it touched stands. A run that is still going is shown as far as its node has reported.`,
		Example: `  grantfs runs show last
  grantfs runs show 7f3a --events`,
		Args: positional("RUN"),
	}
	asJSON := jsonFlag(cmd)
	events := cmd.Flags().Bool("events", false, "print every event instead; with --json, one a line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.client()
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
			return printJSON(cmd, summary)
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
			return writeJSON(out, e, "")
		}
		_, err := fmt.Fprintln(out, report.Event(e))
		return err
	})
	return cmp.Or(out.Flush(), err)
}

func runsExplainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain RUN PATH",
		Short: "Say what became of one path in a run, and why",
		Long: `Say whether PATH was published, staged, held, captured or refused, and why, with the
events behind that. For a directory, sum up all that is below it. For a path that the
run never touched, say what its grant allowed.

PATH is relative to the workspace or starts with /workspace. Any other absolute path is
first looked for among the files captured from the sandbox.`,
		Example: `  grantfs runs explain last src/main.go
  grantfs runs explain last /tmp/note`,
		Args: positional("RUN", "PATH"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := grant.CleanPath(args[1])
		if err != nil {
			return err
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		explanation, err := report.Explain(cmd.Context(), client, args[0], path, outsideWorkspace(args[1]))
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, explanation)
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
