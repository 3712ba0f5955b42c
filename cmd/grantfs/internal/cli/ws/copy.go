package ws

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// copyFlags are the flags that import and export share.
type copyFlags struct {
	exclude                  *[]string
	force, overwrite, asJSON *bool
}

// addCopyFlags takes the name of the side that is copied from.
func addCopyFlags(cmd *cobra.Command, source string) copyFlags {
	return copyFlags{
		exclude: cmd.Flags().StringArray("exclude", nil,
			"skip what `GLOB` matches; with no slash, at any depth (repeatable)"),
		force:     cmd.Flags().Bool("force", false, "also copy files whose size, mode and time are unchanged"),
		overwrite: cmd.Flags().Bool("overwrite", false, "let "+source+" win each conflict"),
		asJSON:    ui.JSONFlag(cmd),
	}
}

func (f copyFlags) options(a *app.App, cmd *cobra.Command, args []string) (transfer.Options, error) {
	prefix, err := optionalPath(args, 1)
	if err != nil {
		return transfer.Options{}, err
	}
	excluded, err := grant.NewMatcher("--exclude", *f.exclude)
	if err != nil {
		return transfer.Options{}, err
	}
	options := transfer.Options{Prefix: prefix, Exclude: excluded.Match, Force: *f.force, Overwrite: *f.overwrite}
	if node, err := a.OwnNode(); err == nil {
		options.Baselines = filepath.Join(node.StateDir, "transfers")
	} else {
		ui.Notef(cmd, "note: this transfer cannot be remembered, so the next may need --overwrite: %v", err)
	}
	return options, nil
}

// print reports what a transfer did, unless it failed outright, and returns its error.
func (f copyFlags) print(cmd *cobra.Command, verb string, tally transfer.Tally, err error) error {
	switch {
	case err != nil && !errors.Is(err, transfer.ErrUnpublished) && !errors.Is(err, transfer.ErrIncomplete) && !errors.Is(err, transfer.ErrConflict):
		return err
	case *f.asJSON:
		return errors.Join(err, ui.PrintJSON(cmd, tally))
	}
	fmt.Fprint(cmd.ErrOrStderr(), tallyText(verb, tally))
	return err
}

func importCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import DIR [PREFIX]",
		Short: "Copy a local directory into the workspace",
		Long: `Carries what changed in DIR since the last import or export, deletions too, and keeps
modes, times, links and empty directories. If both sides changed a file or a repository,
it lists them, copies nothing and exits with 1. It names what it leaves out, and then
exits with 75, unless that is only what git ignores, FIFOs, sockets, devices or .grantfs.`,
		Example: `  grantfs ws import --workspace s3://demo ./project
  grantfs ws import --workspace s3://demo ./lib vendor/lib --exclude .git --exclude '*.o'`,
		Args: ui.Args("DIR", "[PREFIX]"),
	}
	job := app.NewJob(a, cmd)
	flags := addCopyFlags(cmd, "DIR")
	includeIgnored := cmd.Flags().Bool("include-ignored", false, "also copy what git ignores")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := flags.options(a, cmd, args)
		if err != nil {
			return err
		}
		options.IncludeIgnored = *includeIgnored
		// Opening a FIFO would block.
		if info, err := os.Stat(args[0]); err == nil && !info.IsDir() {
			return api.WithHint(cannot("import", args[0], syscall.ENOTDIR), "`grantfs ws put PATH FILE` writes one file")
		}
		dir, err := os.OpenRoot(args[0])
		if err != nil {
			return cannot("import", args[0], err)
		}
		defer dir.Close()
		return job.Do(app.WriteScope(options.Prefix), func(ctx context.Context, s *transfer.Session) error {
			progress, removeBar := progressBar(cmd, "importing")
			options.Progress = progress
			tally, err := s.Import(ctx, dir, options)
			removeBar()
			if errors.Is(err, transfer.ErrChanged) {
				return api.WithHint(err, "import again once it is still, or leave it out with --exclude")
			}
			if errors.Is(err, localtree.ErrGit) {
				return api.WithHint(err, "make `git status` work there, or copy everything with --include-ignored")
			}
			return mentionHeld(cmd, s, tally.Held > 0, flags.print(cmd, "imported", tally, err))
		})
	}
	return cmd
}

func exportCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export DIR [PREFIX]",
		Short: "Copy the workspace into a local directory",
		Long: `Carries what changed in the workspace since the last import or export, deletions too,
and keeps modes (not setuid or setgid), times, links and empty directories. If both sides
changed a file or a repository, it lists them, copies nothing and exits with 1. Nothing is
written outside DIR or through a link. What git or a similar tool would run by itself,
such as a hook, needs --trust. It names what it leaves out, and then exits with 1.`,
		Example: `  grantfs ws export --workspace s3://demo ./results outputs --exclude rootfs
  grantfs ws export --run last ./proposed`,
		Args: ui.Args("DIR", "[PREFIX]"),
	}
	job := app.NewJob(a, cmd).ViewFlag()
	flags := addCopyFlags(cmd, "the workspace")
	trust := cmd.Flags().StringArray("trust", nil, "write what `GLOB` matches even if a tool would run it (repeatable)")
	job.Flags.NoteFit = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := flags.options(a, cmd, args)
		if err != nil {
			return err
		}
		trusted, err := grant.NewMatcher("--trust", *trust)
		if err != nil {
			return err
		}
		options.Trust = trusted.Match
		return job.Do(listScope(options.Prefix), func(ctx context.Context, s *transfer.Session) error {
			progress, removeBar := progressBar(cmd, "exporting")
			options.Progress, options.ViewInFork = progress, job.Viewed.Fork != ""
			tally, err := s.Export(ctx, args[0], options)
			removeBar()
			if errors.Is(err, transfer.ErrNotDir) {
				return api.WithHint(err, "`grantfs ws cat PATH` prints one file")
			}
			return flags.print(cmd, "exported", tally, err)
		})
	}
	return cmd
}
