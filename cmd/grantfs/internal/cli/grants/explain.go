package grants

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/grant"
)

// actionResult is what a grant says of one action.
type actionResult struct {
	Action grant.Action `json:"action"`
	Target string       `json:"target"`
	grant.Decision
	Reason string `json:"reason"`
	Hint   string `json:"hint,omitempty"`
}

// explanation is all that a grant says of a path, and of any other targets.
type explanation struct {
	Path      string         `json:"path"`
	Actions   []actionResult `json:"actions"`
	Directory string         `json:"directory,omitempty"`
	Scratch   bool           `json:"scratch"`
}

var visibilities = map[grant.Visibility]string{
	grant.Hidden:  "hidden",
	grant.Maybe:   "shown if it holds something readable",
	grant.Visible: "shown",
}

func grantExplainCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TOKEN_OR_ID [PATH]",
		Short: "Say whether a grant allows a path or an action, and by which rule",
		Long: `For PATH, which need not exist, it covers read, write (create or replace), change (edit
or delete) and symlink. A run can always read and change a file that it wrote whole.`,
		Example: `  grantfs grant explain "$TOKEN" src/main.go
  grantfs grant explain "$TOKEN" --egress pypi.org --source acme/planner`,
		Args: ui.Args("TOKEN_OR_ID", "[PATH]"),
	}
	asJSON := ui.JSONFlag(cmd)
	var e explanation
	target := func(flag, usage string, parse func(string) (string, error), actions ...grant.Action) {
		cmd.Flags().Func(flag, usage, func(typed string) error {
			target, err := parse(typed)
			e.ask(target, actions...)
			return err
		})
	}
	cmd.Flags().Func("egress", "connecting to `HOST[:PORT]` (default port 443), or sending 'METHOD URL'", e.askEgress)
	cmd.Flags().Func("secret", "using the secret `NAME`, or sending 'NAME METHOD /PATH' with it", e.askSecret)
	target("model", "calling the model `NAME`", func(name string) (string, error) { return name, nil }, grant.CallModel)
	target("source", "fetching from, pushing to and creating `REPO`", grant.ParseRepo, grant.Fetch, grant.Push, grant.CreateRepo)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		onPath := len(args) > 1
		if onPath {
			e.Path, err = grant.CleanPath(args[1])
			if err != nil {
				return err
			}
			e.ask(e.Path, grant.Read, grant.Write, grant.Change, grant.Symlink)
		} else if len(e.Actions) == 0 {
			return ui.Misuse("give a PATH, or one of --egress, --secret, --model and --source")
		}
		claims, _, err := claimsArg(a, cmd, args)
		if err != nil {
			return err
		}
		rules, err := claims.Rules()
		if err != nil {
			return err
		}
		if onPath {
			e.Directory, e.Scratch = visibilities[rules.Dir(e.Path)], rules.Scratch(e.Path)
		}
		for i, v := range e.Actions {
			d := rules.Check(v.Action, v.Target, false)
			e.Actions[i] = actionResult{v.Action, v.Target, d, d.Rule.String(), d.Hint(v.Action, v.Target)}
		}
		if *asJSON {
			return ui.PrintJSON(cmd, e)
		}
		return e.print(cmd)
	}
	return cmd
}

func (e *explanation) askEgress(typed string) error {
	if strings.ContainsAny(typed, " /") {
		request, err := grant.ParseRequest(typed)
		e.ask(request, grant.Request)
		return err
	}
	if !strings.Contains(typed, ":") || strings.HasSuffix(typed, "]") {
		typed += ":443"
	}
	host, err := grant.ParseHost(typed)
	e.ask(host.String(), grant.Connect)
	return err
}

func (e *explanation) askSecret(typed string) error {
	if strings.Contains(typed, " ") {
		request, _, _ := strings.Cut(typed, "?")
		e.ask(request, grant.RequestWithSecret)
		return grant.CheckSecretRequest(request)
	}
	e.ask(typed, grant.UseSecret)
	return grant.CheckSecretName(typed)
}

func (e *explanation) ask(target string, actions ...grant.Action) {
	for _, action := range actions {
		e.Actions = append(e.Actions, actionResult{Action: action, Target: target})
	}
}

func (e *explanation) print(cmd *cobra.Command) error {
	rows := ui.NewTable(cmd)
	for _, v := range e.Actions {
		text := ui.Either(v.Allowed, "allowed: ", "refused: ") + v.Reason
		if v.Hint != "" {
			text += " (needs " + v.Hint + ")"
		}
		rows.Row(ui.Either(v.Action.OnPath(), string(v.Action), fmt.Sprint(v.Action, " ", v.Target)), text)
	}
	if e.Directory != "" {
		rows.Row("directory", e.Directory)
	}
	if e.Scratch {
		rows.Row("scratch", "never published")
	}
	return rows.Flush()
}
