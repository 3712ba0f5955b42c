// Package sandbox has the commands that start sandboxes: run, replay, resume and mcp.
package sandbox

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/attach"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/expose"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/repo"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/control"
)

type runFlags struct {
	*app.GrantFlags
	scope   *app.ScopeFlags
	streams attach.Flags
	ports   expose.Ports
	// name and idle are those of a session.
	name string
	idle grant.Duration
	// checkout is what --repo names, if that was given.
	checkout *repo.Repo
	// used is the sandbox's grant, and runID its run, once it is being launched.
	used  app.Grant
	runID string
}

// RunCommand returns `grantfs run`.
func RunCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run (--grant TOKEN | (--workspace URL | --repo DIR) [SCOPE]) [-it | -d] [--name NAME] [-e NAME=VALUE] IMAGE [-- COMMAND...]",
		Short: "Run a command in a sandbox",
		Long: `The sandbox's /workspace shows what the grant allows. With --workspace and no SCOPE, it
reads everything and writes outputs/. With --repo, the result is a new branch of that
checkout. IMAGE is pulled if need be. The status is the command's, or 75 (changes not
published or pulled), 77 (grant ended) or 125 (not started). With -d it prints the id
of a session, which lasts until COMMAND ends or it is stopped.`,
		Example: `  grantfs run --workspace s3://demo alpine -- sh -c 'grep -r TODO . > outputs/todo.txt'
  grantfs run --workspace s3://demo --read src --write build --deny '*.pem' gcc -- make -C src
  grantfs run --repo . --write / --deny '*.pem' golang -- go fix ./...
  grantfs run --grant @token -it debian -- bash
  grantfs run -d --name dev --workspace s3://demo --write / --expose 3000 node`,
		Args: ui.Args("IMAGE", "[COMMAND...]"),
	}
	f := sandboxFlags(cmd).withTerminal(cmd)
	f.scope = app.AddScopeFlags(cmd)
	user := cmd.Flags().StringP("user", "u", "", "run as `USER[:GROUP]` of the image, by name or number")
	workdir := cmd.Flags().StringP("workdir", "w", "", "start in `DIR`, which may be relative to /workspace")
	dir := repo.Flag(cmd)
	detached := cmd.Flags().BoolP("detach", "d", false, "start a session, which goes on in the background and takes commands")
	cmd.Flags().StringVar(&f.name, "name", "", "call the session `NAME`")
	f.idle = sessions.DefaultIdleAfter
	cmd.Flags().Func("idle", "pause a session after this `TIME` with no process and no call, or never (default 10m)", func(text string) error {
		if text == "never" {
			f.idle = 0
			return nil
		}
		return ui.TextFlag(&f.idle)(text)
	})
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		box, err := f.sandbox(args[1:])
		if err := cmp.Or(f.checkSource(cmd, *dir), err); err != nil {
			return err
		}
		switch {
		case *detached && (f.streams.Interactive || f.streams.Terminal):
			return ui.Misuse("-d leaves no input or terminal to pass on: use `grantfs exec -it` on the session")
		case !*detached && cmd.Flags().Changed("idle"):
			return ui.Misuse("--idle goes with -d")
		}
		if *dir != "" {
			f.checkout, err = repo.OpenTop(a, cmd, *dir)
			if err != nil {
				return ui.WithStatus(err, launch.StatusNotStarted)
			}
		}
		box.User, box.Workdir = *user, *workdir
		scope, fit, err := f.mintScope()
		if err != nil {
			return err
		}
		if !*detached {
			return f.runToEnd(cmd, a, args[0], box, scope, fit)
		}
		box.Image = args[0]
		if err := f.detach(cmd, a, box, scope, fit); err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		return nil
	}
	return cmd
}

// sandboxFlags gives cmd the flags that every command has which starts a sandbox.
func sandboxFlags(cmd *cobra.Command) *runFlags {
	f := &runFlags{GrantFlags: app.AddGrantFlags(cmd)}
	f.streams.AddEnv(cmd)
	return f
}

// withTerminal adds -i and -t.
func (f *runFlags) withTerminal(cmd *cobra.Command) *runFlags {
	f.streams.AddTerminal(cmd)
	return f
}

// runToEnd launches a sandbox, prints its summary, and ends with its status.
func (f *runFlags) runToEnd(cmd *cobra.Command, a *app.App, image string, box launch.Sandbox, scope grant.Scope, fit bool) error {
	status, err := f.launch(cmd, a, image, box, scope, fit)
	if err != nil {
		return ui.WithStatus(err, launch.StatusNotStarted)
	}
	if f.checkout != nil {
		return f.pull(cmd, a, status)
	}
	client, _ := a.Client() // the launch has used it
	if err := ui.PrintSummary(cmd.Context(), cmd, client, f.runID); err != nil {
		ui.Notef(cmd, "no summary: %v", err)
	}
	return ui.ExitStatus(status)
}

// sandbox describes what the command line asks for, apart from the grant.
func (f *runFlags) sandbox(command []string) (launch.Sandbox, error) {
	box := launch.Sandbox{ID: launch.NewID(), Command: command, Stdout: os.Stdout, Stderr: os.Stderr, Terminal: f.streams.Terminal}
	switch {
	case len(command) == 0:
	case command[0] == "--":
		box.Command = command[1:]
	case strings.HasPrefix(command[0], "-"):
		return box, ui.Misuse("%s comes after IMAGE: put flags before it, and the command after --", command[0])
	}
	if f.streams.Interactive {
		box.Stdin = os.Stdin
		if f.Grant == "-" {
			return box, ui.Misuse("--grant - and -i both want standard input: give the token as @FILE")
		}
	}
	if f.scope != nil {
		for _, typed := range f.scope.TakeExpose() {
			port, err := expose.Parse(typed)
			if err != nil {
				return box, ui.Misuse("%v", err)
			}
			f.ports = append(f.ports, port)
		}
	}
	var err error
	box.Env, err = f.streams.Env()
	return box, err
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
	if err := cmp.Or(err, f.ports.Listen()); err != nil {
		return 0, err
	}
	box.Image, scope.Expose = name, append(scope.Expose, f.ports.Rules()...)
	box.Node, _ = a.Node() // the client has it
	// Whoever can use containerd needs no service, unless that is elsewhere or the sandbox is to have a name.
	var containerd *launch.Client
	if f.name == "" && !strings.Contains(box.Node.Serve, "://") {
		containerd, err = app.DialContainerd(cmd)
	}
	if err != nil && !a.HasService() {
		return 0, app.OrService(err)
	}
	if containerd == nil {
		if err := f.authorize(cmd, a, &box, scope, fit); err != nil {
			return 0, err
		}
		return f.attach(cmd, a, box)
	}
	defer containerd.Close()
	// The pull comes first, so that it does not use up the time of a grant that is minted here.
	image, err := containerd.Image(cmd.Context(), name, box.Digest)
	if err == nil {
		err = f.authorize(cmd, a, &box, scope, fit)
	}
	if err != nil {
		return 0, err
	}
	f.runID = api.RunOf(box.ID)
	shims := control.NewTransport(launch.Local{Node: box.Node}.Dial)
	f.ports.Serve(cmd.Context(), control.Client{Transport: shims, URL: "http://" + box.ID})
	defer offerRequests(cmd, client, f.used.Claims, &box)()
	return containerd.Run(cmd.Context(), image, box)
}

// authorize gives box its grant.
func (f *runFlags) authorize(cmd *cobra.Command, a *app.App, box *launch.Sandbox, scope grant.Scope, fit bool) error {
	client, err := a.Client()
	if err != nil {
		return err
	}
	p, err := f.resolve(cmd, client, scope, fit)
	if err != nil {
		return err
	}
	if f.Workspace != "" && len(p.Claims.Allow) == 0 && box.Follows.Run == "" {
		ui.Notef(cmd, "note: the grant reads nothing; add --read '**' for the whole workspace")
	}
	f.used, box.Token, box.Agent = p, p.Token, cmp.Or(p.Agent, p.Claims.Agent)
	return f.ports.Check(p.Claims)
}
