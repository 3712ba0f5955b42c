// Package env is `grantfs env`, which points E2B's SDKs at the sandbox service.
package env

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/e2b"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Command returns `grantfs env`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that point E2B's SDKs at grantfs",
		Long: `Prints export lines for E2B_API_URL, E2B_SANDBOX_URL and E2B_API_KEY. Whoever has the key can
start and use sandboxes in your name until it expires. It needs grantfs serve.`,
		Example: `  eval "$(grantfs env)"`,
		Args:    ui.Args(),
	}
	ttl := grant.Duration(12 * time.Hour)
	cmd.Flags().Func("ttl", "the key lasts for this `TIME`, at most 24h (default 12h)", ui.TextFlag(&ttl))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		if !a.HasService() {
			return api.WithHint(errors.New("the sandbox service is not running, and the SDKs need it"), "start it: sudo grantfs serve")
		}
		service, err := a.Service(cmd)
		if err != nil {
			return err
		}
		info, err := service.Info(cmd.Context())
		if err != nil {
			return err
		}
		key, err := client.Credential(cmd.Context(), time.Duration(ttl))
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_API_KEY=%s\n",
			quote(info.URL), quote(e2b.APIKey(key.Credential)))
		return err
	}
	return cmd
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
