package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"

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
	cmd.AddCommand(runsLsCommand(a), runsShowCommand(a), runsExplainCommand(a),
		runsDiffCommand(a), runsApplyCommand(a), runsDiscardCommand(a))
	return cmd
}

func runsLsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List runs, newest first",
		Example: `  grantfs runs ls --limit 5`,
		Args:    positional(),
	}
	asJSON := jsonFlag(cmd)
	var filter api.RunFilter
	cmd.Flags().IntVarP(&filter.Limit, "limit", "n", 50, "list at most `N` runs")
	cmd.Flags().StringVar(&filter.Container, "container", "", "only runs of the container with this `ID`")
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
		rows := newTable(cmd, "RUN", "STARTED", "KIND", "AGENT", "WORKSPACE", "STATUS", "COMMAND")
		for _, run := range runs {
			rows.row(report.ShortID(run.ID), humanize.Time(run.Started), string(run.Kind), run.Agent,
				run.Workspace.String(), report.Status(run), report.Clip(report.Command(run.Command), commandWidth))
		}
		return rows.flush()
	}
	return cmd
}

// commandWidth is how many characters of a command a table shows.
const commandWidth = 48

func runsShowCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show RUN",
		Short: "Show what a run has read, written and been refused",
		Long: `Show who ran what under which grant, and where each path that it touched stands. A run
that is still going is shown as far as its node has reported.`,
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
