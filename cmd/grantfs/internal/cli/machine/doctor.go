package machine

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/doctor"
	"github.com/grantfs/grantfs/grantd/grant"
)

// DoctorCommand returns `grantfs doctor`.
func DoctorCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, grantd and the store",
		Long: `Says how to fix each check that fails, and then exits with 1. Probing the store takes an
administrator, and briefly writes below .grantfs/probe/.`,
		Example: "  grantfs doctor --workspace s3://demo",
		Args:    ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	url := cmd.Flags().String("workspace", "", "probe the store at `URL` (default: the last run's workspace)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var ws grant.Workspace
		if cmd.Flags().Changed("workspace") {
			ws, err = grant.ParseWorkspace(*url)
			if err != nil {
				return ui.Misuse("%w", err)
			}
		}
		findings := doctor.Examine(cmd.Context(), a.Client, ws)
		if *asJSON {
			err = ui.PrintJSONList(cmd, findings)
		} else {
			err = printFindings(cmd, findings)
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failed }) {
			return cmp.Or[error](err, ui.ExitStatus(ui.StatusFailure))
		}
		return err
	}
	return cmd
}

func printFindings(cmd *cobra.Command, findings []doctor.Finding) error {
	rows := ui.NewTable(cmd)
	for _, f := range findings {
		rows.Row(string(f.Status), f.Check, f.Detail)
		if f.Fix != "" {
			rows.Row("", "", "fix: "+f.Fix)
		}
	}
	return rows.Flush()
}
