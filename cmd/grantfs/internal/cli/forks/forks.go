// Package forks has the commands that list, compare, merge and remove forks.
package forks

import (
	"context"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/diffs"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/report"
)

// Command returns `grantfs fork`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fork",
		Short: "List, compare, merge and remove forks",
		Long: `A fork is a workspace as it was when the fork was made, with changes of its own. The first
grant that names one with --fork makes it.`,
	}
	cmd.AddCommand(lsCommand(a), diffCommand(a), mergeCommand(a), rmCommand(a))
	return cmd
}

func lsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List a workspace's forks",
		Long:    `UNMERGED counts the changes that a merge would bring, at paths that you may read.`,
		Example: `  grantfs fork ls --workspace s3://demo`,
		Args:    ui.Args(),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list := func(ctx context.Context, run *api.RunClient) ([]api.Fork, error) { return run.Forks(ctx) }
		return call(job, app.ReadScope(), list, func(forks []api.Fork) error {
			if *asJSON {
				return ui.PrintJSONList(cmd, forks)
			}
			rows := ui.NewTable(cmd, "FORK", "FROM", "MADE", "AGENT", "UNMERGED")
			for _, f := range forks {
				rows.Row(f.Name, ui.Either(f.Parent == "", "-", f.Parent), humanize.Time(f.Created), report.Safe(f.Agent), strconv.Itoa(f.Unmerged))
			}
			return rows.Flush()
		})
	}
	return cmd
}

func diffCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff NAME [PATH...]",
		Short: "Show a fork's unmerged changes as a unified diff",
		Long:  `Each change is shown against the version that it began with, as in grantfs runs diff.`,
		Example: `  grantfs fork diff --workspace s3://demo fix
  grantfs fork diff --workspace s3://demo fix --stat`,
		Args: ui.Args("NAME", "[PATH...]"),
	}
	job := app.NewJob(a, cmd)
	printer := diffs.NewPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		paths, err := app.WorkspacePaths(args[1:])
		if err != nil {
			return err
		}
		if slices.Contains(paths, "") {
			paths = nil
		}
		return job.Do(app.ReadScope(paths...), func(ctx context.Context, s *transfer.Session) error {
			effects, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Effect, error) {
				return run.ForkChanges(ctx, api.ForkSelection{Fork: args[0], Paths: paths})
			})
			if err != nil {
				return err
			}
			changes := make([]diff.Difference, len(effects))
			for i, e := range effects {
				changes[i] = diff.Made(e)
			}
			nothing := "fork " + args[0] + " has no unmerged changes" + ui.Either(len(paths) > 0, " there", "")
			return printer.Print(ctx, s, changes, len(paths) > 0, nothing)
		})
	}
	return cmd
}

func rmCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove forks",
		Long:    `This is final, and ends the fork for every grant that names it. It takes the rights that a merge would.`,
		Example: `  grantfs fork rm --workspace s3://demo fix`,
		Args:    ui.Args("NAME..."),
	}
	job := app.NewJob(a, cmd)
	force := cmd.Flags().Bool("force", false, "also drop changes that are not merged")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		remove := func(ctx context.Context, run *api.RunClient) (struct{}, error) {
			// A repeated call goes on with the forks that are left.
			for ; len(args) > 0; args = args[1:] {
				if err := run.RemoveFork(ctx, api.RemoveForkRequest{Fork: args[0], Force: *force}); err != nil {
					return struct{}{}, err
				}
				ui.Notef(cmd, "removed fork %s", args[0])
			}
			return struct{}{}, nil
		}
		return call(job, app.WriteScope(), remove, func(struct{}) error { return nil })
	}
	return cmd
}
