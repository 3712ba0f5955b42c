package ws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

func catCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cat PATH",
		Short: "Print a file, or a range of it",
		Example: `  grantfs ws cat --workspace s3://demo outputs/todo.txt
  grantfs ws cat --workspace s3://demo --offset 1Gi --length 4Ki data/big.bin | xxd`,
		Args: ui.Args("PATH"),
	}
	job := app.NewJob(a, cmd).ViewFlag()
	var offset, length grant.Size
	cmd.Flags().TextVar(&offset, "offset", offset, "start after `SIZE` bytes")
	cmd.Flags().TextVar(&length, "length", length, "print at most `SIZE` bytes")
	cmd.Flag("offset").DefValue, cmd.Flag("length").DefValue = "", ""
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := grant.CleanPath(args[0])
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("length") {
			length = -1
		}
		return job.Do(app.ReadScope(path), func(ctx context.Context, s *transfer.Session) error {
			file, err := s.Stat(ctx, path)
			if err != nil {
				return err
			}
			err = printContent(cmd, func(w io.Writer) error { return s.Copy(ctx, w, file, int64(offset), int64(length)) })
			if err == nil && file.Incomplete {
				return fmt.Errorf("%s is incomplete: the bytes that were lost are zeros, or missing at its end", report.Safe(path))
			}
			return err
		})
	}
	return cmd
}

// printContent calls write with standard output, on which control characters are escaped if it is a terminal.
func printContent(cmd *cobra.Command, write func(io.Writer) error) error {
	if !ui.IsTerminal(cmd.OutOrStdout()) {
		return write(cmd.OutOrStdout())
	}
	safe := report.NewSafeWriter(cmd.OutOrStdout())
	return errors.Join(write(safe), safe.Close())
}

// conditionFlag adds --if-version.
func conditionFlag(cmd *cobra.Command) *transfer.Condition {
	cond := new(transfer.Condition)
	cmd.Flags().StringVar(&cond.Version, "if-version", "", "only if the file is at `VERSION`, as put and ls -l print it")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		// An unset shell variable must not make a write unconditional.
		if cmd.Flags().Changed("if-version") && cond.Version == "" {
			return ui.Misuse("--if-version is empty")
		}
		return nil
	}
	return cond
}

func putCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put PATH [FILE]",
		Short: "Write one file",
		Long: `Writes FILE with its mode, or standard input, and prints the new version. If a condition
fails, nothing is stored. If another writer gets in first, yours is held and the status
is 75.`,
		Example: `  date | grantfs ws put --workspace s3://demo notes/today.txt
  V=$(grantfs ws put --grant @token --if-absent state.json first.json)
  grantfs ws put --grant @token --if-version "$V" state.json second.json`,
		Args: ui.Args("PATH", "[FILE]"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cond := conditionFlag(cmd)
	cmd.Flags().BoolVar(&cond.Absent, "if-absent", false, "only if there is no such file yet")
	cmd.MarkFlagsMutuallyExclusive("if-version", "if-absent")
	contentType := cmd.Flags().String("content-type", "", "store the object with this media `TYPE` (default: by its name)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if strings.HasSuffix(args[0], "/") {
			return ui.Misuse("%s names a directory, and PATH includes the name of the file", args[0])
		}
		path, err := filePath(args[0])
		if err != nil {
			return err
		}
		content, perm, err := openInput(cmd, job.Flags, args[1:])
		if err != nil {
			return err
		}
		defer content.Close()
		return job.Do(app.WriteScope(path), func(ctx context.Context, s *transfer.Session) error {
			progress, removeBar := progressBar(cmd, "writing")
			written, err := s.Put(ctx, path, content, transfer.PutOptions{
				If: *cond, Perm: perm, ContentType: *contentType, Progress: progress,
			})
			removeBar()
			switch {
			case written.Outcome == "":
				return err
			case *asJSON:
				err = errors.Join(err, ui.PrintJSON(cmd, written))
			case written.Outcome == api.Published:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), report.Safe(written.Version))
			}
			return mentionHeld(cmd, s, written.Outcome != api.Published, err)
		})
	}
	return cmd
}

// filePath is grant.CleanPath for something that is written or removed, which the root cannot be.
func filePath(typed string) (string, error) {
	path, err := grant.CleanPath(typed)
	if err == nil && path == "" {
		return "", fmt.Errorf("%s is the whole workspace: name something in it", typed)
	}
	return path, err
}

// openInput opens the FILE in args, or else standard input, for which perm is zero.
func openInput(cmd *cobra.Command, flags *app.GrantFlags, args []string) (content *transfer.Content, perm fs.FileMode, err error) {
	// Nobody should type a whole file before learning that the command line is wrong.
	if err := flags.Check(cmd); err != nil {
		return nil, 0, err
	}
	if len(args) == 0 || args[0] == "-" {
		if flags.Grant == "-" {
			return nil, 0, ui.Misuse("standard input cannot give both the grant and the file")
		}
		content, err = transfer.NewContent(cmd.InOrStdin())
		return content, 0, err
	}
	info, err := os.Stat(args[0])
	switch {
	case err != nil:
		return nil, 0, cannot("read", args[0], err)
	case info.IsDir():
		return nil, 0, api.WithHint(fmt.Errorf("cannot read %s: it is a directory", args[0]), "`grantfs ws import` copies a directory")
	case info.Mode().IsRegular():
		perm = info.Mode().Perm()
	}
	f, err := os.Open(args[0])
	if err == nil {
		content, err = transfer.NewContent(f)
	}
	return content, perm, cannot("read", args[0], err)
}

// cannot describes a failed system call on a local file. It returns nil if err is nil.
func cannot(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok && e.Path == name {
		err = e.Err
	}
	return fmt.Errorf("cannot %s %s: %w", verb, name, err)
}

// mentionHeld says how to review held changes: as the hint of err, or as a note in review mode, where holding is no
// error.
func mentionHeld(cmd *cobra.Command, s *transfer.Session, held bool, err error) error {
	if held && err != nil {
		return api.WithHint(err, report.ReviewHint(s.ID()))
	}
	if held {
		ui.Notef(cmd, "held: %s", report.ReviewHint(s.ID()))
	}
	return err
}

func rmCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm PATH",
		Short:   "Delete a file or a directory",
		Long:    `Files that the grant hides stay.`,
		Example: `  grantfs ws rm --workspace s3://demo --recursive build`,
		Args:    ui.Args("PATH"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cond := conditionFlag(cmd)
	recursive := cmd.Flags().BoolP("recursive", "r", false, "delete a directory and what is in it")
	cmd.MarkFlagsMutuallyExclusive("if-version", "recursive")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := filePath(args[0])
		if err != nil {
			return err
		}
		return job.Do(app.WriteScope(path), func(ctx context.Context, s *transfer.Session) error {
			removed, err := s.Remove(ctx, path, *cond, *recursive)
			if *asJSON && len(removed) > 0 {
				err = errors.Join(err, ui.PrintJSON(cmd, removed))
			}
			held := slices.ContainsFunc(removed, func(w transfer.Written) bool { return w.Outcome != api.Published })
			return mentionHeld(cmd, s, held, err)
		})
	}
	return cmd
}
