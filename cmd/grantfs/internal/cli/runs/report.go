package runs

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/report"
)

func reportCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report RUN",
		Short: "Write an HTML page about a run",
		Long: `The page goes to standard output or, from a terminal, to run-ID.html. It has diffs of
the paths that you may read.`,
		Example: `  grantfs runs report last -o report.html`,
		Args:    ui.Args("RUN"),
	}
	job := app.NewJob(a, cmd)
	file := cmd.Flags().StringP("output", "o", "", "write the page to `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		page, err := buildPage(cmd, a, job, args[0])
		if err != nil {
			return err
		}
		var html bytes.Buffer
		if err := page.Write(&html, time.Now()); err != nil {
			return err
		}
		if *file == "" && !ui.IsTerminal(cmd.OutOrStdout()) {
			_, err := html.WriteTo(cmd.OutOrStdout())
			return err
		}
		name := cmp.Or(*file, "run-"+report.ShortID(page.Summary.Run.ID)+".html")
		// The page holds the contents of files that others on this machine may have no right to.
		if err := os.WriteFile(name, html.Bytes(), 0o600); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
		ui.Notef(cmd, "wrote %s", name)
		return nil
	}
	return cmd
}

// buildPage gathers the report of the run that ref names.
func buildPage(cmd *cobra.Command, a *app.App, job *app.Job, ref string) (*report.Page, error) {
	ctx, page := cmd.Context(), new(report.Page)
	client, err := a.Client()
	if err != nil {
		return nil, err
	}
	page.Summary, err = report.Summarize(ctx, client, ref)
	if err != nil {
		return nil, err
	}
	page.Family, err = report.FetchFamily(ctx, client, page.Summary)
	if err != nil {
		return nil, err
	}
	job.View = page.Summary.Run.ID
	page.Verified, page.Proof = report.Verify(ctx, client, job.View)
	err = job.Do(app.ReadScope(), func(ctx context.Context, s *transfer.Session) error {
		differences, err := s.Differences(ctx, job.View, nil)
		if err != nil {
			return err
		}
		return diff.Compare(ctx, s, page.Fit(differences), func(c diff.Comparison) error {
			page.AddDiff(c)
			return nil
		})
	})
	// An auditor may see a run and read none of its files.
	if api.CodeOf(err) == api.CodeDenied {
		page.NoDiffs, err = err.Error(), nil
		ui.Notef(cmd, "note: the report has no diffs: %s", page.NoDiffs)
	}
	return page, err
}
