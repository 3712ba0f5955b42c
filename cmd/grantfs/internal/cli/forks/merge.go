package forks

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func mergeCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "merge NAME...",
		Short: "Merge forks into the workspace, or into another fork",
		Long: `Merges them in order, by line for text, as one cut that grantfs runs undo takes back. A
conflict changes nothing, and the status is 1. Commits arrive as the branches
fork/NAME/BRANCH. An agent cannot merge its own changes.`,
		Example: `  grantfs fork merge --workspace s3://demo api docs
  grantfs fork merge --workspace s3://demo api --theirs package-lock.json
  grantfs fork merge --workspace s3://demo api docs --fork both --markers`,
		Args: ui.Args("NAME..."),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	ours := cmd.Flags().StringArray("ours", nil, "settle conflicts at or below `PATH` with the version that is there (repeatable)")
	theirs := cmd.Flags().StringArray("theirs", nil, "settle conflicts at or below `PATH` with the merged fork's version (repeatable)")
	without := cmd.Flags().StringArray("without", nil, "drop the forks' changes at or below `PATH`, for good (repeatable)")
	markers := cmd.Flags().Bool("markers", false, "merge in spite of conflicts, and mark them in the files; needs a fork to merge into")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := api.MergeRequest{Forks: args, Markers: *markers}
		var oursErr, theirsErr, withoutErr error
		req.Ours, oursErr = app.WorkspacePaths(*ours)
		req.Theirs, theirsErr = app.WorkspacePaths(*theirs)
		req.Without, withoutErr = app.WorkspacePaths(*without)
		if err := errors.Join(oursErr, theirsErr, withoutErr); err != nil {
			return err
		}
		merge := func(ctx context.Context, run *api.RunClient) (api.Merged, error) { return run.Merge(ctx, req) }
		return call(job, app.WriteScope(), merge, func(merged api.Merged) (err error) {
			if *asJSON {
				err = ui.PrintJSON(cmd, merged)
			} else {
				err = printMerged(cmd, merged)
			}
			if err != nil || merged.Done {
				return err
			}
			return api.WithHint(fmt.Errorf("%s, so nothing was merged", report.Count(len(merged.Conflicts), "conflict")),
				"settle each with --ours PATH or --theirs PATH, or add --fork NAME --markers and edit them in that fork")
		})
	}
	return cmd
}

func printMerged(cmd *cobra.Command, merged api.Merged) error {
	if merged.Done && len(merged.Changes)+len(merged.Conflicts) == 0 {
		ui.Notef(cmd, "there was nothing to merge")
	}
	rows, inGit := ui.NewTable(cmd), 0
	for _, c := range merged.Changes {
		if strings.Contains("/"+c.Path, "/.git/") {
			inGit++
		} else {
			rows.Row(string(c.How), report.Safe(c.Path)+ui.Either(c.Dir, "/", ""))
		}
	}
	if inGit > 0 {
		rows.Row(string(api.MergeTaken), report.Count(inGit, "file")+" in .git")
	}
	for _, b := range merged.Branches {
		place := ui.Either(b.GitDir == ".git", "", " in "+report.Safe(strings.TrimSuffix(path.Clean(b.GitDir), "/.git")))
		rows.Row(ui.Either(b.Tag, "tag", "branch"), fmt.Sprintf("%s at %s%s", report.Safe(b.Name), report.ShortID(b.Commit), place))
	}
	for _, c := range merged.Conflicts {
		rows.Row("conflict", report.Safe(c.Path+ui.Either(c.From == "", "", " ("+c.From+")")+": "+c.Detail()))
	}
	return rows.Flush()
}
