package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

func runsReportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report RUN",
		Short: "Write an HTML page about a run",
		Long: `Write one self-contained page with the run's delegation tree, timeline, files, refusals,
spend and diffs. It goes to standard output or, if that is a terminal, to run-ID.html.

The diffs are those of the paths that you may read now, as for runs diff.`,
		Example: `  grantfs runs report last -o report.html`,
		Args:    positional("RUN"),
	}
	job := newJob(a, cmd)
	file := cmd.Flags().StringP("output", "o", "", "write the page to `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		page, err := job.page(args[0])
		if err != nil {
			return err
		}
		var html bytes.Buffer
		if err := page.Write(&html, time.Now()); err != nil {
			return err
		}
		if *file == "" && !isTerminal(cmd.OutOrStdout()) {
			_, err := html.WriteTo(cmd.OutOrStdout())
			return err
		}
		name := cmp.Or(*file, "run-"+report.ShortID(page.Summary.Run.ID)+".html")
		// The page holds the contents of files that others on this machine may have no right to.
		if err := os.WriteFile(name, html.Bytes(), 0o600); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
		notef(cmd, "wrote %s", name)
		return nil
	}
	return cmd
}

// page gathers the report of the run that ref names.
func (j *job) page(ref string) (*report.Page, error) {
	ctx, page := j.cmd.Context(), new(report.Page)
	client, err := j.app.client()
	if err != nil {
		return nil, err
	}
	if page.Summary, err = report.Summarize(ctx, client, ref); err != nil {
		return nil, err
	}
	if page.Family, err = report.FetchFamily(ctx, client, page.Summary); err != nil {
		return nil, err
	}
	j.view = page.Summary.Run.ID
	page.Verified, page.Proof = proof(ctx, client, j.view)
	err = j.do(reading(), func(ctx context.Context, s *transfer.Session) error {
		differences, err := s.Differences(ctx, j.view, nil)
		if err != nil {
			return err
		}
		return s.Compare(ctx, page.Fit(differences), func(c transfer.Comparison) error {
			page.AddDiff(c)
			return nil
		})
	})
	// An auditor may see a run and read none of its files.
	if api.CodeOf(err) == api.CodeDenied {
		page.NoDiffs, err = err.Error(), nil
		notef(j.cmd, "note: the report has no diffs: %s", page.NoDiffs)
	}
	return page, err
}

// proof verifies a run's receipt, and words the outcome.
func proof(ctx context.Context, client *api.Client, run string) (verified bool, text string) {
	r, err := client.Receipt(ctx, run)
	if err != nil {
		return false, err.Error()
	}
	keys, err := client.Keys(ctx)
	if err == nil {
		err = r.Verify(keys)
	}
	if err != nil {
		return false, err.Error()
	}
	return true, "receipt verified, " + report.Count(len(r.Events), "event")
}
