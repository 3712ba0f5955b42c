package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func keysCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "keys",
		GroupID: groupAuthority,
		Short:   "Show or rotate the keys that sign grants",
	}
	show := &cobra.Command{
		Use:     "show",
		Short:   "Print grantd's public keys",
		Long:    "List the public keys with which grants verify. With --json, print them as a JWKS, for any JOSE library.",
		Example: `  grantfs keys show --json > keys.json`,
	}
	rotate := &cobra.Command{
		Use:   "rotate",
		Short: "Sign with a new key from now on",
		Long: `Make grantd sign with a new key. Earlier keys go on verifying, so no running sandbox is
disturbed. Whoever verifies offline needs the new JWKS. Only an administrator may rotate.`,
	}
	cmd.AddCommand(printingKeys(a, show, (*api.Client).Keys), printingKeys(a, rotate, (*api.Client).RotateKeys))
	return cmd
}

// printingKeys completes a command that makes one call and prints the keys that it returns.
func printingKeys(a *app, cmd *cobra.Command, call func(*api.Client, context.Context) (grant.KeySet, error)) *cobra.Command {
	asJSON := jsonFlag(cmd)
	cmd.Args = positional()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		set, err := call(client, cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, set)
		}
		rows := newTable(cmd, "KEY", "ALGORITHM", "USE")
		for i, key := range set.Keys {
			rows.row(key.KeyID, key.Algorithm, either(i == 0, "signs and verifies", "verifies"))
		}
		return rows.flush()
	}
	return cmd
}
