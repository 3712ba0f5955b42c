package grants

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

func grantShowCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show [TOKEN_OR_ID]",
		Short: "Print what a grant says",
		Long: `A token is read offline, and its signature is not checked. An ID gives the claims now in
force and what the grant has spent.`,
		Args: ui.Args("[TOKEN_OR_ID]"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		claims, spent, err := claimsArg(a, cmd, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSON(cmd, claims)
		}
		return printClaims(cmd, claims, spent)
	}
	return cmd
}

// claimsArg returns the unverified claims of a token, or asks grantd for those of an id and for what it has spent.
func claimsArg(a *app.App, cmd *cobra.Command, args []string) (claims *grant.Claims, spent *grant.Money, err error) {
	text, err := tokenArg(cmd, args)
	if err != nil {
		return nil, nil, err
	}
	if isToken(text) {
		claims, err = grant.Parse(text)
		return claims, nil, err
	}
	client, err := a.Client()
	if err != nil {
		return nil, nil, err
	}
	g, err := client.FindGrant(cmd.Context(), text)
	return g.Claims, &g.Spent, err
}

// printClaims writes a grant's claims to standard output, one a line, with its spend if that is known.
func printClaims(cmd *cobra.Command, c *grant.Claims, spent *grant.Money) error {
	rows := ui.NewTable(cmd)
	list := func(name string, values ...string) {
		for _, value := range values {
			rows.Row(name, value)
			name = ""
		}
	}
	rows.Row("grant", c.ID)
	if len(c.Chain) > 0 {
		rows.Row("delegated from", strings.Join(c.Chain, " > "))
	}
	rows.Row("user", c.User)
	rows.Row("agent", c.Agent)
	if len(c.Chain) > 0 && c.RootAgent != "" {
		rows.Row("root agent", c.RootAgent)
	}
	rows.Row("workspace", c.Workspace.String())
	if c.Fork != "" {
		rows.Row("fork", c.Fork)
	}
	rows.Row("expires", fmt.Sprintf("%s (%s)", c.Expiry().UTC().Format(time.RFC3339), report.TimeLeft(c.Expiry())))
	rows.Row("mode", string(cmp.Or(c.Mode, grant.ReadOnly)))
	list("read", c.Allow...)
	if len(c.Allow) == 0 {
		rows.Row("read", "(only its own files)")
	}
	list("deny", c.Deny...)
	list("write", c.Write...)
	list("protect", c.Protect...)
	list("scratch", c.Scratch...)
	if c.Outputs != "" {
		rows.Row("outputs", c.Outputs)
	}
	list("no history in", c.History...)
	if c.Network == grant.OpenNetwork || len(c.Egress) == 0 {
		rows.Row("network", c.Network.String())
	}
	list("egress", c.Egress...)
	list("secrets", c.Secrets...)
	list("models", c.Models...)
	if len(c.Models) > 0 {
		rows.Row("budget", fmt.Sprintf("%v, at %d calls a minute", c.Budget, c.Rate))
		if spent != nil {
			rows.Row("spent", spent.String())
		}
	}
	list("sources", grant.SourceTexts(c.Sources)...)
	list("expose", c.Expose...)
	list("images", c.Images...)
	rows.Row("limits", fmt.Sprintf("memory %v, cpus %v, pids %d, disk %v", grant.Size(c.Memory), c.CPUs, c.Pids, grant.Size(c.Disk)))
	if c.Isolation != "" {
		rows.Row("isolation", c.Isolation.String())
	}
	rows.Row("capture", ui.Either(c.Capture, "on", "off"))
	rows.Row("may ask", ui.Either(c.MayAsk, "yes", "no"))
	return rows.Flush()
}
