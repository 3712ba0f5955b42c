package runs

import (
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/repo"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
)

func pullCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pull RUN",
		Short: "Make a branch of a run's work, in the current git checkout",
		Long: `RUN's grant must have been minted with --repo for this repository. The branch has the
commits in the run's fork, and one more for what was left uncommitted. No existing
branch moves, and the work tree stays as it is.`,
		Example: `  grantfs runs pull last
  grantfs runs pull 7f3a --branch fix-login`,
		Args: ui.Args("RUN"),
	}
	asJSON := ui.JSONFlag(cmd)
	branch := cmd.Flags().String("branch", "", "call the branch `NAME` (default grantfs/RUN)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("branch") && *branch == "" {
			return ui.Misuse("--branch is empty")
		}
		checkout, err := repo.Open(a, cmd, ".")
		if err != nil {
			return err
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		run, err := client.FindRun(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		result, err := checkout.Pull(run, *branch)
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, result)
		}
		rows, heading := ui.NewTable(cmd), "branch"
		for _, line := range repo.Describe(result) {
			rows.Row(heading, line)
			heading = ""
		}
		return rows.Flush()
	}
	return cmd
}
