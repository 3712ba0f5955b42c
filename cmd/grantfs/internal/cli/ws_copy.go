package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// copyFlags are the flags that import and export share.
type copyFlags struct {
	exclude       *[]string
	force, asJSON *bool
}

func addCopyFlags(cmd *cobra.Command) copyFlags {
	return copyFlags{
		exclude: cmd.Flags().StringArray("exclude", nil,
			"pass over what `GLOB` matches below DIR; with no slash it applies at any depth (repeatable)"),
		force:  cmd.Flags().Bool("force", false, "also copy files whose size, mode and time are unchanged"),
		asJSON: jsonFlag(cmd),
	}
}

func (f copyFlags) options(args []string) (transfer.Options, error) {
	prefix, err := optionalPath(args, 1)
	if err != nil {
		return transfer.Options{}, err
	}
	excluded, err := grant.NewMatcher("--exclude", *f.exclude)
	if err != nil {
		return transfer.Options{}, err
	}
	return transfer.Options{Prefix: prefix, Exclude: excluded.Match, Force: *f.force}, nil
}

// print reports a transfer that got far enough to have a tally, and passes its error on.
func (f copyFlags) print(cmd *cobra.Command, verb string, tally transfer.Tally, err error) error {
	switch {
	case err != nil && !errors.Is(err, transfer.ErrUnpublished) && !errors.Is(err, transfer.ErrIncomplete):
		return err
	case *f.asJSON:
		return errors.Join(err, printJSON(cmd, tally))
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Transfer(verb, tally))
	return err
}

func wsImportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import DIR [PREFIX]",
		Short: "Copy a local directory into the workspace",
		Long: `Copy what is in DIR into the workspace, or into its directory PREFIX, with permissions,
times, links and empty directories. Links are stored, never followed. Files whose size,
mode and time are unchanged are not sent, and nothing is deleted.

Whatever is left out is named. FIFOs, sockets, devices and .grantfs have no place in a
workspace and do not affect the status. It is 75 if anything else is left out: a name
that is not UTF-8 or is too long, an unreadable file, a path that the grant refuses.`,
		Example: `  grantfs ws import --workspace s3://demo ./project
  grantfs ws import --workspace s3://demo ./lib vendor/lib --exclude .git --exclude '*.o'`,
		Args: positional("DIR", "[PREFIX]"),
	}
	job, flags := newJob(a, cmd), addCopyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := flags.options(args)
		if err != nil {
			return err
		}
		// Opening a FIFO would block.
		if info, err := os.Stat(args[0]); err == nil && !info.IsDir() {
			return api.WithHint(cannot("import", args[0], syscall.ENOTDIR), "`grantfs ws put PATH FILE` writes one file")
		}
		dir, err := os.OpenRoot(args[0])
		if err != nil {
			return cannot("import", args[0], err)
		}
		defer dir.Close()
		return job.do(writing(options.Prefix), func(ctx context.Context, s *transfer.Session) error {
			progress, removeBar := progressBar(cmd, "importing")
			options.Progress = progress
			tally, err := s.Import(ctx, dir, options)
			removeBar()
			if errors.Is(err, transfer.ErrChanged) {
				return api.WithHint(err, "import again once it is still, or leave it out with --exclude")
			}
			return mentionHeld(cmd, s, tally.Held > 0, flags.print(cmd, "imported", tally, err))
		})
	}
	return cmd
}

func wsExportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export DIR [PREFIX]",
		Short: "Copy the workspace into a local directory",
		Long: `Copy what the grant shows of the workspace, or of its directory PREFIX, into DIR, with
permissions, times, links and empty directories. DIR is made if need be. Local files
and links of the same names are replaced, each in one step; others are left alone.

Nothing is written outside DIR or through a link, and nothing becomes setuid or setgid.
What git or a similar tool would run by itself is left out unless --trust names it: hooks,
configuration that names programs, and the scripts that your own hooks and settings name.
Whatever is left out is named, and the status is then 1.`,
		Example: `  grantfs ws export --workspace s3://demo ./results outputs --exclude rootfs
  grantfs ws export --run last ./proposed`,
		Args: positional("DIR", "[PREFIX]"),
	}
	job, flags := newJob(a, cmd).viewFlag(), addCopyFlags(cmd)
	trust := cmd.Flags().StringArray("trust", nil, "write what `GLOB` matches below DIR even if a tool would run it by itself (repeatable)")
	job.authority.noteFit = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := flags.options(args)
		if err != nil {
			return err
		}
		trusted, err := grant.NewMatcher("--trust", *trust)
		if err != nil {
			return err
		}
		options.Trust = trusted.Match
		return job.do(browsing(options.Prefix), func(ctx context.Context, s *transfer.Session) error {
			progress, removeBar := progressBar(cmd, "exporting")
			options.Progress = progress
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
