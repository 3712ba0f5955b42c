package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/grantd/api"
)

func whoamiCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "whoami [DIR]",
		GroupID: groupSandbox,
		Short:   "Show what this run may do, and what it was refused",
		Long: `Show the grant of this sandbox, or of the mount that holds DIR (default: the current
directory), and its latest refusals, each with the rule behind it.`,
		Example: "  grantfs whoami",
		Args:    positional("[DIR]"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.callSelf(args, func(self *api.RunClient, _ string) error {
			me, err := self.Whoami(cmd.Context())
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd, me)
			}
			return printIdentity(cmd, me)
		})
	}
	return cmd
}

func printIdentity(cmd *cobra.Command, me api.Identity) error {
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "This is run %s%s.\n\n", report.ShortID(me.Run), either(me.Stop == "", "", ", whose grant is "+string(me.Stop)))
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
