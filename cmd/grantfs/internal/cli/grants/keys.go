package grants

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// KeysCommand returns `grantfs keys`.
func KeysCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Show or rotate the keys that sign grants",
	}
	show := &cobra.Command{
		Use:     "show",
		Short:   "Print grantd's public keys",
		Long:    `With --json they are a JWKS, for any JOSE library.`,
		Example: `  grantfs keys show --json > keys.json`,
	}
	rotate := &cobra.Command{
		Use:   "rotate",
		Short: "Sign with a new key from now on",
		Long: `Takes an administrator. Earlier keys still verify, so no run is disturbed, but offline
verifiers need the new JWKS.`,
	}
	cmd.AddCommand(completeKeys(a, show, (*api.Client).Keys), completeKeys(a, rotate, (*api.Client).RotateKeys))
	return cmd
}

// completeKeys completes a command that makes one call and prints the keys that it returns.
func completeKeys(a *app.App, cmd *cobra.Command, call func(*api.Client, context.Context) (grant.KeySet, error)) *cobra.Command {
	asJSON := ui.JSONFlag(cmd)
	cmd.Args = ui.Args()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		set, err := call(client, cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, set)
		}
		rows := ui.NewTable(cmd, "KEY", "ALGORITHM", "USE")
		for i, key := range set.Keys {
			rows.Row(key.KeyID, key.Algorithm, ui.Either(i == 0, "signs and verifies", "verifies"))
		}
		return rows.Flush()
	}
	return cmd
}
