// Package sandbox has the commands that start sandboxes: run, replay, resume and mcp.
package sandbox

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/repo"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// statusNotStarted distinguishes a sandbox that never ran from a command that failed.
const statusNotStarted = 125

type runFlags struct {
	*app.GrantFlags
	scope                 *app.ScopeFlags
	env                   []string
	interactive, terminal bool
	// checkout is what --repo names, if that was given.
	checkout *repo.Repo
	// used is the sandbox's grant, once it is being launched.
	used app.Grant
}

// RunCommand returns `grantfs run`.
func RunCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run (--grant TOKEN | (--workspace URL | --repo DIR) [SCOPE]) [-it] [-e NAME=VALUE] IMAGE [-- COMMAND...]",
		Short: "Run a command in a sandbox",
		Long: `The sandbox's /workspace shows what the grant allows. With --workspace and no SCOPE, it
reads everything and writes outputs/. With --repo, the result is a new branch of that
checkout. IMAGE is pulled if need be. The status is the command's, or 75 (changes not
published or pulled), 77 (grant ended) or 125 (not started).`,
		Example: `  grantfs run --workspace s3://demo alpine -- sh -c 'grep -r TODO . > outputs/todo.txt'
  grantfs run --workspace s3://demo --read src --write build --deny '*.pem' gcc -- make -C src
  grantfs run --repo . --write / --deny '*.pem' golang -- go fix ./...
  grantfs run --grant @token -it debian -- bash`,
		Args: ui.Args("IMAGE", "[COMMAND...]"),
	}
	f := sandboxFlags(cmd).withTerminal(cmd)
	f.scope = app.AddScopeFlags(cmd)
	user := cmd.Flags().StringP("user", "u", "", "run as `USER[:GROUP]` of the image, by name or number")
	workdir := cmd.Flags().StringP("workdir", "w", "", "start in `DIR`, which may be relative to /workspace")
	dir := repo.Flag(cmd)
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := f.sandbox(args[1:])
		if err := cmp.Or(f.checkSource(cmd, *dir), err); err != nil {
			return err
		}
		if *dir != "" {
			f.checkout, err = repo.OpenTop(a, cmd, *dir)
			if err != nil {
				return ui.WithStatus(err, statusNotStarted)
			}
		}
		box.User, box.Workdir = *user, *workdir
		scope, fit, err := f.mintScope()
		if err != nil {
			return err
		}
		return f.runToEnd(cmd, a, args[0], box, scope, fit)
	}
	return cmd
}

// sandboxFlags gives cmd the flags that every command has which starts a sandbox.
func sandboxFlags(cmd *cobra.Command) *runFlags {
	f := &runFlags{GrantFlags: app.AddGrantFlags(cmd)}
	flags := pflag.NewFlagSet("-e", pflag.ContinueOnError)
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set `NAME=VALUE` in the sandbox, or pass on NAME from here (repeatable)")
	ui.AddShared(cmd, flags)
	return f
}

// withTerminal adds -i and -t.
func (f *runFlags) withTerminal(cmd *cobra.Command) *runFlags {
	flags := pflag.NewFlagSet("-it", pflag.ContinueOnError)
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass standard input to the command")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
	ui.AddShared(cmd, flags)
	return f
}

// runToEnd launches a sandbox, prints its summary, and ends with its status.
func (f *runFlags) runToEnd(cmd *cobra.Command, a *app.App, image string, box launch.Sandbox, scope grant.Scope, fit bool) error {
	status, err := f.launch(cmd, a, image, box, scope, fit)
	if err != nil {
		return ui.WithStatus(err, statusNotStarted)
	}
	if f.checkout != nil {
		return f.pull(cmd, a, box.ID, status)
	}
	if err := summarizeContainer(cmd, a, box.ID); err != nil {
		ui.Notef(cmd, "no summary: %v", err)
	}
	return ui.ExitStatus(status)
}

// sandbox describes what the command line asks for, apart from the grant.
func (f *runFlags) sandbox(command []string) (launch.Sandbox, error) {
	box := launch.Sandbox{ID: launch.NewID(), Command: command, Stdout: os.Stdout, Stderr: os.Stderr, Terminal: f.terminal}
	switch {
	case len(command) == 0:
	case command[0] == "--":
		box.Command = command[1:]
	case strings.HasPrefix(command[0], "-"):
		return box, ui.Misuse("%s comes after IMAGE: put flags before it, and the command after --", command[0])
	}
	if f.interactive {
		box.Stdin = os.Stdin
		if f.Grant == "-" {
			return box, ui.Misuse("--grant - and -i both want standard input: give the token as @FILE")
		}
		if f.terminal && !term.IsTerminal(int(os.Stdin.Fd())) {
			return box, ui.Misuse("-it needs a terminal on standard input: use -i alone for a pipe")
		}
	}
	if name := os.Getenv("TERM"); f.terminal && name != "" {
		box.Env = []string{"TERM=" + name}
	}
	for _, setting := range f.env {
		name, value, given := strings.Cut(setting, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if name == "" || !given {
			return box, ui.Misuse("-e %q is neither NAME=VALUE nor a variable that is set here", name)
		}
		box.Env = append(box.Env, name+"="+value)
	}
	return box, nil
}

// mintScope returns what --workspace is to mint, and whether grantd may narrow it.
func (f *runFlags) mintScope() (scope grant.Scope, fit bool, err error) {
	switch {
	case !f.scope.Given():
		return grant.Scope{Read: []string{"**"}}, true, nil
	case f.Workspace == "" && f.checkout == nil:
		return scope, false, ui.Misuse("SCOPE flags go with --workspace or --repo; to narrow a grant, use `grantfs grant delegate`")
	}
	scope, err = f.scope.Scope()
	return scope, false, err
}

// launch runs the sandbox and returns its status. An error means that it did not start.
func (f *runFlags) launch(cmd *cobra.Command, a *app.App, name string, box launch.Sandbox, scope grant.Scope, fit bool) (int, error) {
	client, err := a.Client()
	if err != nil {
		return 0, err
	}
	box.Node, err = a.Node()
	if err != nil {
		return 0, err
	}
	containerd, err := app.DialContainerd(cmd)
	if err != nil {
		return 0, err
	}
	defer containerd.Close()
	// The pull comes first, so that it does not use up the time of a grant that is minted here.
	image, err := containerd.Image(cmd.Context(), name, box.Digest)
	if err != nil {
		return 0, err
	}
	p, err := f.resolve(cmd, client, scope, fit)
	if err != nil {
		return 0, err
	}
	if f.Workspace != "" && len(p.Claims.Allow) == 0 && box.Follows.Run == "" {
		ui.Notef(cmd, "note: the grant reads nothing; add --read '**' for the whole workspace")
	}
	f.used, box.Token, box.Agent = p, p.Token, cmp.Or(p.Agent, p.Claims.Agent)
	defer offerRequests(cmd, client, p.Claims, &box)()
	return containerd.Run(cmd.Context(), image, box)
}

// summarizeContainer prints the summary of the run that the shim started for a container.
func summarizeContainer(cmd *cobra.Command, a *app.App, container string) error {
	client, err := a.Client()
	if err != nil {
		return err
	}
	run, err := report.RunOfContainer(cmd.Context(), client, container)
	if err != nil {
		return err
	}
	return ui.PrintSummary(cmd.Context(), cmd, client, run.ID)
}
