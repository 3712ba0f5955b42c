package grants

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// WhoamiCommand returns `grantfs whoami`.
func WhoamiCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "whoami [DIR]",
		Short:   "Show what this run may do, and what it was refused",
		Long:    `On a host, the run is the mount that holds DIR (default: the current directory).`,
		Example: "  grantfs whoami",
		Args:    ui.Args("[DIR]"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.CallSelf(args, func(self *api.RunClient, _ string) error {
			me, err := self.Whoami(cmd.Context())
			switch {
			case err != nil:
				return err
			case *asJSON:
				return ui.PrintJSON(cmd, me)
			}
			return printIdentity(cmd, me)
		})
	}
	return cmd
}

func printIdentity(cmd *cobra.Command, me api.Identity) error {
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "This is run %s%s.\n\n", report.ShortID(me.Run), ui.Either(me.Stop == "", "", ", whose grant is "+string(me.Stop)))
	if err := printClaims(cmd, me.Claims, me.Spent); err != nil || len(me.Refusals) == 0 {
		return err
	}
	fmt.Fprintln(out, "\nLatest refusals, newest first:")
	for _, e := range me.Refusals {
		fmt.Fprintln(out, "  "+report.Event(e))
	}
	if me.Claims.MayAsk {
		fmt.Fprintln(out, "\nThis grant may ask for more: grantfs ask FLAG --reason TEXT")
	}
	return nil
}
