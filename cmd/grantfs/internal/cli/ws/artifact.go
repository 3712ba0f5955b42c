package ws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

func artifactCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "artifact",
		Short: "Write, read and list named outputs",
		Long: `An artifact is a file in a grant's output area whose media type and SHA-256 grantd has
recorded. Its name is its path within that area.`,
	}
	cmd.AddCommand(artifactPutCommand(a), artifactGetCommand(a), artifactLsCommand(a))
	return cmd
}

func artifactPutCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "put NAME [FILE]",
		Short:   "Write an artifact and print its digest",
		Long:    `Stores FILE or standard input, replacing any earlier one.`,
		Example: `  grantfs ws artifact put --grant @token --type application/pdf report.pdf ./out.pdf`,
		Args:    ui.Args("NAME", "[FILE]"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	mediaType := cmd.Flags().String("type", "", "the artifact's media `TYPE` (default: by its name)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		content, _, err := openInput(cmd, job.Flags, args[1:])
		if err != nil {
			return err
		}
		defer content.Close()
		// The default scope writes the output area and nothing else.
		return job.Do(grant.Scope{}, func(ctx context.Context, s *transfer.Session) error {
			written, err := s.PutArtifact(ctx, args[0], content, *mediaType)
			switch {
			case written.Outcome == "":
				return err
			case *asJSON:
				err = errors.Join(err, ui.PrintJSON(cmd, written))
			case err == nil:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "sha256:"+report.Safe(written.SHA256))
			}
			return mentionHeld(cmd, s, written.Outcome != api.Published, err)
		})
	}
	return cmd
}

func artifactGetCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get NAME",
		Short: "Print an artifact, checking its digest",
		Long: `If several output areas have NAME, give its path. Earlier runs' outputs are hidden
unless --read names them.`,
		Example: `  grantfs ws artifact get --workspace s3://demo report.pdf > report.pdf`,
		Args:    ui.Args("NAME"),
	}
	job := app.NewJob(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.Do(app.ReadScope(), func(ctx context.Context, s *transfer.Session) error {
			return printContent(cmd, func(w io.Writer) error { return s.CopyArtifact(ctx, w, args[0]) })
		})
	}
	return cmd
}

func artifactLsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the artifacts that the grant may read",
		Example: `  grantfs ws artifact ls --workspace s3://demo --json`,
		Args:    ui.Args(),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return job.Do(app.ReadScope(), func(ctx context.Context, s *transfer.Session) error {
			artifacts, err := s.Artifacts(ctx)
			if err != nil {
				return err
			}
			if *asJSON {
				return ui.PrintJSONList(cmd, artifacts)
			}
			rows := ui.NewTable(cmd, "NAME", "TYPE", "SIZE", "SHA256", "RUN", "CREATED", "PATH")
			for _, x := range artifacts {
				rows.Row(x.Name, x.MediaType, report.Size(x.Size), report.ShortID(x.SHA256), report.ShortID(x.Run),
					x.Created.Local().Format(time.DateTime), x.Path)
			}
			return rows.Flush()
		})
	}
	return cmd
}
