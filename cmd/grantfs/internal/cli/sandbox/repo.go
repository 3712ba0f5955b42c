package sandbox

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/repo"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// checkSource refuses flags that name no grant, or two. dir is the value of --repo.
func (f *runFlags) checkSource(cmd *cobra.Command, dir string) error {
	switch given := cmd.Flags().Changed; {
	case dir != "" && given("grant"):
		return ui.Misuse("give --grant or --repo, not both: after a run under a grant, use `grantfs runs pull`")
	case dir != "" && !given("workspace"):
		return nil
	}
	return f.Check(cmd)
}

// resolve is GrantFlags.Resolve, or with --repo mints a grant for a fork of the checkout.
func (f *runFlags) resolve(cmd *cobra.Command, client *api.Client, scope grant.Scope, fit bool) (app.Grant, error) {
	if f.checkout == nil {
		return f.Resolve(cmd.Context(), cmd, client, scope, fit)
	}
	minted, err := f.checkout.Mint(f.Workspace, api.MintRequest{Agent: f.Agent, Scope: scope, Fit: fit})
	if err != nil {
		return app.Grant{}, err
	}
	for _, note := range minted.Notes {
		ui.Notef(cmd, "note: %s", note)
	}
	claims, err := grant.Parse(minted.Token)
	return app.Grant{Token: minted.Token, Agent: f.Agent, Claims: claims}, err
}

// pull makes branches of the sandbox's work, prints its summary with them, and ends with its status.
func (f *runFlags) pull(cmd *cobra.Command, a *app.App, status int) error {
	if err := f.pullAndSummarize(cmd, a); err != nil {
		return ui.WithStatus(err, cmp.Or(status, receipt.Exit{Unpublished: true}.Status()))
	}
	return ui.ExitStatus(status)
}

func (f *runFlags) pullAndSummarize(cmd *cobra.Command, a *app.App) error {
	client, err := a.Client()
	if err != nil {
		return err
	}
	run, err := client.FindRun(cmd.Context(), f.runID)
	if err != nil {
		return err
	}
	result, failure := f.checkout.Pull(run, "")
	summary, err := report.Brief(cmd.Context(), client, run.ID)
	if err != nil {
		ui.Notef(cmd, "no summary: %v", err)
		summary.Run = run
	}
	summary.Pulled = repo.Describe(result)
	if failure != nil {
		summary.Pulled = []string{"none"}
	}
	fmt.Fprint(cmd.ErrOrStderr(), summary)
	if failure != nil {
		return fmt.Errorf("%w\nnothing is lost: `grantfs runs pull %[2]s` tries again, and `grantfs ws export --run %[2]s DIR` gets the files",
			failure, report.ShortID(run.ID))
	}
	return nil
}
