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
signature: "grant verify" does that. An id gives the claims that are now in force.`,
		Args: positional("[TOKEN_OR_ID]"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		claims, err := claimsArg(a, cmd, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, claims)
		}
		return printClaims(cmd, claims)
	}
	return cmd
}

// claimsArg returns the unverified claims of a token, or asks grantd for those of an id.
func claimsArg(a *app, cmd *cobra.Command, args []string) (*grant.Claims, error) {
	text, err := tokenArg(cmd, args)
	if err != nil {
		return nil, err
	}
	if isToken(text) {
		return grant.Parse(text)
	}
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	g, err := client.FindGrant(cmd.Context(), text)
	return g.Claims, err
}

// printClaims writes a grant's claims to standard output, one a line.
func printClaims(cmd *cobra.Command, c *grant.Claims) error {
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
	rows.row("limits", fmt.Sprintf("memory %v, cpus %v, pids %d, disk %v", grant.Size(c.Memory), c.CPUs, c.Pids, grant.Size(c.Disk)))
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

// verdict is what a grant says of one action on a path.
type verdict struct {
	Action grant.Action `json:"action"`
	grant.Decision
	Reason string `json:"reason"`
	Hint   string `json:"hint,omitempty"`
}

// explanation is all that a grant says of a path.
type explanation struct {
	Path      string    `json:"path"`
	Actions   []verdict `json:"actions"`
	Directory string    `json:"directory"`
	Scratch   bool      `json:"scratch"`
}

var visibilities = map[grant.Visibility]string{
	grant.Hidden:  "hidden",
	grant.Maybe:   "shown if it holds something readable",
	grant.Visible: "shown",
}

func grantExplainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TOKEN_OR_ID PATH",
		Short: "Say what a grant allows at a path, and by which rule",
		Long: `Say whether a grant lets a run read a file that is already at PATH, write one (create or
replace it), change it (in part, or by deleting it) or make a symlink there. PATH need not
exist. A run can always read and change a file that it wrote whole itself.`,
		Example: `  grantfs grant explain "$TOKEN" src/main.go`,
		Args:    positional("TOKEN_OR_ID", "PATH"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := grant.CleanPath(args[1])
		if err != nil {
			return err
		}
		claims, err := claimsArg(a, cmd, args)
		if err != nil {
			return err
		}
		rules, err := claims.Rules()
		if err != nil {
			return err
		}
		e := explanation{Path: path, Directory: visibilities[rules.Dir(path)], Scratch: rules.Scratch(path)}
		for _, action := range []grant.Action{grant.Read, grant.Write, grant.Change, grant.Symlink} {
			d := rules.Check(action, path, false)
			e.Actions = append(e.Actions, verdict{action, d, d.Rule.String(), d.Hint(action, path)})
		}
		if *asJSON {
			return printJSON(cmd, e)
		}
		return e.print(cmd)
	}
	return cmd
}

func (e explanation) print(cmd *cobra.Command) error {
	rows := newTable(cmd)
	for _, v := range e.Actions {
		text := either(v.Allowed, "allowed: ", "refused: ") + v.Reason
		if v.Hint != "" {
			text += " (needs " + v.Hint + ")"
		}
		rows.row(string(v.Action), text)
	}
	rows.row("directory", e.Directory)
	if e.Scratch {
		rows.row("scratch", "never published")
	}
	return rows.flush()
}
