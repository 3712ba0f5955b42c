package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/grant"
)

func grantShowCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show [TOKEN_OR_ID]",
		Short: "Print what a grant says",
		Long: `Print a grant's claims. A token is read as it is, with no grantd and no check of its
signature: "grant verify" does that. An id gives the claims that are now in force, and
what the grant has spent.`,
		Args: positional("[TOKEN_OR_ID]"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		claims, spent, err := claimsArg(a, cmd, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, claims)
		}
		return printClaims(cmd, claims, spent)
	}
	return cmd
}

// claimsArg returns the unverified claims of a token, or asks grantd for those of an id and for what it has spent.
func claimsArg(a *app, cmd *cobra.Command, args []string) (claims *grant.Claims, spent *grant.Money, err error) {
	text, err := tokenArg(cmd, args)
	if err != nil {
		return nil, nil, err
	}
	if isToken(text) {
		claims, err = grant.Parse(text)
		return claims, nil, err
	}
	client, err := a.client()
	if err != nil {
		return nil, nil, err
	}
	g, err := client.FindGrant(cmd.Context(), text)
	return g.Claims, &g.Spent, err
}

// printClaims writes a grant's claims to standard output, one a line, with its spend if that is known.
func printClaims(cmd *cobra.Command, c *grant.Claims, spent *grant.Money) error {
	rows := newTable(cmd)
	list := func(name string, values ...string) {
		for _, value := range values {
			rows.row(name, value)
			name = ""
		}
	}
	rows.row("grant", c.ID)
	if len(c.Chain) > 0 {
		rows.row("delegated from", strings.Join(c.Chain, " > "))
	}
	rows.row("user", c.User)
	rows.row("agent", c.Agent)
	if len(c.Chain) > 0 && c.RootAgent != "" {
		rows.row("root agent", c.RootAgent)
	}
	rows.row("workspace", c.Workspace.String())
	rows.row("expires", fmt.Sprintf("%s (%s)", c.Expiry().UTC().Format(time.RFC3339), timeLeft(c)))
	rows.row("mode", string(cmp.Or(c.Mode, grant.ReadOnly)))
	list("read", c.Allow...)
	if len(c.Allow) == 0 {
		rows.row("read", "(only its own files)")
	}
	list("deny", c.Deny...)
	list("write", c.Write...)
	list("protect", c.Protect...)
	list("scratch", c.Scratch...)
	if c.Outputs != "" {
		rows.row("outputs", c.Outputs)
	}
	list("no history in", c.History...)
	if c.Network == grant.OpenNetwork || len(c.Egress) == 0 {
		rows.row("network", c.Network.String())
	}
	list("egress", c.Egress...)
	list("secrets", c.Secrets...)
	if list("models", c.Models...); len(c.Models) > 0 {
		rows.row("budget", fmt.Sprintf("%v, at %d calls a minute", c.Budget, c.Rate))
		if spent != nil {
			rows.row("spent", spent.String())
		}
	}
	list("sources", grant.SourceTexts(c.Sources)...)
	rows.row("limits", fmt.Sprintf("memory %v, cpus %v, pids %d, disk %v", grant.Size(c.Memory), c.CPUs, c.Pids, grant.Size(c.Disk)))
	if c.Isolation != "" {
		rows.row("isolation", c.Isolation.String())
	}
	rows.row("capture", either(c.Capture, "on", "off"))
	rows.row("may ask", either(c.MayAsk, "yes", "no"))
	return rows.flush()
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// timeLeft says how long a grant has to go, to the second if that is short and else to the minute.
func timeLeft(c *grant.Claims) string {
	left := time.Until(c.Expiry())
	if left <= 0 {
		return "expired"
	}
	unit := time.Second
	if left > 2*time.Minute {
		unit = time.Minute
	}
	return grant.Duration(left.Round(unit)).String() + " left"
}
