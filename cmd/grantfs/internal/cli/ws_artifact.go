package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func wsArtifactCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "artifact",
		Short: "Write, read and list named outputs",
		Long: `An artifact is a file in a grant's output area whose media type and SHA-256 digest
grantd has recorded. Its name is its path within that area.`,
	}
	cmd.AddCommand(artifactPutCommand(a), artifactGetCommand(a), artifactLsCommand(a))
	return cmd
}

func artifactPutCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "put NAME [FILE]",
		Short:   "Write an artifact and print its digest",
		Long:    "Store FILE, or standard input, as the artifact NAME in place of any earlier one, and print its digest.",
		Example: `  grantfs ws artifact put --grant @token --type application/pdf report.pdf ./out.pdf`,
		Args:    positional("NAME", "[FILE]"),
	}
	job, asJSON := newJob(a, cmd), jsonFlag(cmd)
	mediaType := cmd.Flags().String("type", "", "the artifact's media `TYPE` (default: by its name)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		content, _, err := job.input(args[1:])
		if err != nil {
			return err
		}
		defer content.Close()
		// The default scope writes the output area and nothing else.
		return job.do(grant.Scope{}, func(ctx context.Context, s *transfer.Session) error {
			written, err := s.PutArtifact(ctx, args[0], content, *mediaType)
			switch {
			case written.Outcome == "":
				return err
			case *asJSON:
				err = errors.Join(err, printJSON(cmd, written))
			case err == nil:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "sha256:"+report.Safe(written.SHA256))
			}
			return mentionHeld(cmd, s, written.Outcome != api.Published, err)
		})
	}
	return cmd
}

func artifactGetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get NAME",
		Short: "Print an artifact, checking its digest",
		Long: `Write an artifact to standard output, and fail if it does not match its digest. Where
several output areas have that name, give the artifact's path instead. The grant must
be able to read it: an output area hides earlier runs' files unless --read names them.`,
		Example: `  grantfs ws artifact get --workspace s3://demo report.pdf > report.pdf`,
		Args:    positional("NAME"),
	}
	job := newJob(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.do(reading(), func(ctx context.Context, s *transfer.Session) error {
			return printContent(cmd, func(w io.Writer) error { return s.CopyArtifact(ctx, w, args[0]) })
		})
	}
	return cmd
}

func artifactLsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the artifacts that the grant may read",
		Example: `  grantfs ws artifact ls --workspace s3://demo --json`,
		Args:    positional(),
	}
	job, asJSON := newJob(a, cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return job.do(reading(), func(ctx context.Context, s *transfer.Session) error {
			artifacts, err := s.Artifacts(ctx)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSONList(cmd, artifacts)
			}
			rows := newTable(cmd, "NAME", "TYPE", "SIZE", "SHA256", "RUN", "CREATED", "PATH")
			for _, x := range artifacts {
				rows.row(x.Name, x.MediaType, report.Size(x.Size), report.ShortID(x.SHA256), report.ShortID(x.Run),
					x.Created.Local().Format(time.DateTime), x.Path)
			}
			return rows.flush()
		})
	}
	return cmd
}
