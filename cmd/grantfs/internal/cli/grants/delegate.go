package grants

import (
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
)

// DelegateCommand returns `grantfs delegate`.
func DelegateCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delegate --agent NAME [SCOPE]",
		Short:   "Hand part of this run's authority to another agent",
		Long:    `Like "grant delegate", with this run's grant as the parent.`,
		Example: "  grantfs delegate --agent reviewer --read src --mode read-only",
		Args:    ui.Args(),
	}
	options := app.AddScopeFlags(cmd)
	asJSON := ui.JSONFlag(cmd)
	agent := agentFlag(cmd, "the agent that the child is for")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scope, err := options.Scope()
		if err != nil {
			return err
		}
		return a.CallSelf(nil, func(self *api.RunClient, _ string) error {
			minted, err := self.Delegate(cmd.Context(), api.Delegation{Agent: *agent, Scope: scope})
			if err != nil {
				return err
			}
			return printMinted(cmd, minted, *asJSON)
		})
	}
	return cmd
}
