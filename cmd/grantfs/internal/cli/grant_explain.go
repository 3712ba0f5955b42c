package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/grant"
)

// verdict is what a grant says of one action.
type verdict struct {
	Action grant.Action `json:"action"`
	Target string       `json:"target"`
	grant.Decision
	Reason string `json:"reason"`
	Hint   string `json:"hint,omitempty"`
}

// explanation is all that a grant says of a path, and of any other targets.
type explanation struct {
	Path      string    `json:"path"`
	Actions   []verdict `json:"actions"`
	Directory string    `json:"directory,omitempty"`
	Scratch   bool      `json:"scratch"`
}

var visibilities = map[grant.Visibility]string{
	grant.Hidden:  "hidden",
	grant.Maybe:   "shown if it holds something readable",
	grant.Visible: "shown",
}

func grantExplainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain TOKEN_OR_ID [PATH]",
		Short: "Say what a grant allows at a path, and by which rule",
		Long: `Say whether a grant lets a run read a file that is already at PATH, write one (create or
replace it), change it (in part, or by deleting it) or make a symlink there. PATH need not
exist. A run can always read and change a file that it wrote whole itself. The flags ask
the same of a host, a request, a secret, a model or a repository.`,
		Example: `  grantfs grant explain "$TOKEN" src/main.go
  grantfs grant explain "$TOKEN" --egress pypi.org --source acme/planner`,
		Args: positional("TOKEN_OR_ID", "[PATH]"),
	}
	asJSON := jsonFlag(cmd)
	var e explanation
	target := func(flag, usage string, parse func(string) (string, error), actions ...grant.Action) {
		cmd.Flags().Func(flag, usage, func(typed string) error {
			target, err := parse(typed)
			e.ask(target, actions...)
			return err
		})
	}
	cmd.Flags().Func("egress", "explain connecting to `HOST[:PORT]`, by default to port 443, or sending 'METHOD URL'", e.askEgress)
	cmd.Flags().Func("secret", "explain using the secret `NAME`, or sending 'NAME METHOD /PATH' with it", e.askSecret)
	target("model", "explain calling the model `NAME`", func(name string) (string, error) { return name, nil }, grant.CallModel)
	target("source", "explain fetching from, pushing to and creating `REPO`", grant.ParseRepo, grant.Fetch, grant.Push, grant.CreateRepo)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		onPath := len(args) > 1
		if onPath {
			if e.Path, err = grant.CleanPath(args[1]); err != nil {
				return err
			}
			e.ask(e.Path, grant.Read, grant.Write, grant.Change, grant.Symlink)
		} else if len(e.Actions) == 0 {
			return misuse("give a PATH, or one of --egress, --secret, --model and --source")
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
			e.Actions[i] = verdict{v.Action, v.Target, d, d.Rule.String(), d.Hint(v.Action, v.Target)}
		}
		if *asJSON {
			return printJSON(cmd, e)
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
		e.Actions = append(e.Actions, verdict{Action: action, Target: target})
	}
}

func (e *explanation) print(cmd *cobra.Command) error {
	rows := newTable(cmd)
	for _, v := range e.Actions {
		text := either(v.Allowed, "allowed: ", "refused: ") + v.Reason
		if v.Hint != "" {
			text += " (needs " + v.Hint + ")"
		}
		rows.row(either(v.Action.OnPath(), string(v.Action), fmt.Sprint(v.Action, " ", v.Target)), text)
	}
	if e.Directory != "" {
		rows.row("directory", e.Directory)
	}
	if e.Scratch {
		rows.row("scratch", "never published")
	}
	return rows.flush()
}
