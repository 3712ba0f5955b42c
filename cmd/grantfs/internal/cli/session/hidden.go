package session

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/expose"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/shim/session/first"
	"github.com/grantfs/grantfs/shim/spawn"
	"github.com/grantfs/grantfs/shim/spec"
)

// HiddenCommands returns the commands that only the shim and grantfs itself run.
func HiddenCommands(a *app.App) []*cobra.Command {
	hidden := func(name string, args cobra.PositionalArgs, run func(*cobra.Command, []string) error) *cobra.Command {
		return &cobra.Command{Use: name, Hidden: true, Args: args, RunE: run}
	}
	return []*cobra.Command{
		hidden(spec.SessionInit[1], ui.Args(), func(*cobra.Command, []string) error {
			status, err := first.Run(run.SandboxSocket)
			return statusOf(status, err)
		}),
		hidden(spec.RemoveCommand, ui.Args("CONTAINER"), removeContainer),
		hidden(spec.ChildCommand, ui.Args(), func(cmd *cobra.Command, _ []string) error { return statusOf(runChild(cmd)) }),
		hidden(expose.Command, ui.Args("SESSION", "PORT..."), func(cmd *cobra.Command, args []string) error {
			return forwardPorts(cmd, a, args[0], args[1:])
		}),
	}
}

// statusOf ends a command with a sandbox's status, or with the reason why that did not start.
func statusOf(status int, err error) error {
	if err != nil {
		return ui.WithStatus(err, launch.StatusNotStarted)
	}
	return ui.ExitStatus(status)
}

func removeContainer(cmd *cobra.Command, args []string) error {
	containerd, err := app.DialContainerd(cmd)
	if err != nil {
		return err
	}
	defer containerd.Close()
	if err := containerd.Remove(cmd.Context(), args[0]); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}

// runChild runs a sandbox that another has spawned. Its streams lead to that one.
func runChild(cmd *cobra.Command) (int, error) {
	var o spawn.Order
	if err := json.Unmarshal([]byte(os.Getenv(spawn.OrderVariable)), &o); err != nil {
		return 0, err
	}
	claims, err := grant.Parse(o.Token)
	if err != nil {
		return 0, err
	}
	client, err := o.Node.Dial()
	if err != nil {
		return 0, err
	}
	defer app.Release(cmd.Context(), client, claims.ID)
	for _, note := range o.Notes {
		ui.Notef(cmd, "note: %s", note)
	}
	containerd, err := app.DialContainerd(cmd)
	if err != nil {
		return 0, err
	}
	defer containerd.Close()
	image, err := containerd.Image(cmd.Context(), o.Image, o.Digest)
	if err != nil {
		return 0, err
	}
	box := launch.Sandbox{
		ID: o.ID, Node: o.Node, Token: o.Token, Agent: o.Agent, Args: o.Command, Env: o.Env, User: o.User, Workdir: o.Workdir,
		Cgroup: o.Cgroup, CPU: o.CPU, Stdout: os.Stdout, Stderr: os.Stderr, Terminal: o.Terminal,
	}
	if o.Interactive {
		box.Stdin = os.Stdin
	}
	status, err := containerd.Run(cmd.Context(), image, box)
	if status == receipt.StatusUnpublished || status == receipt.StatusStopped {
		ui.Notef(cmd, "the child's changes may be held: see run %s", report.ShortID(api.RunOf(o.ID)))
	}
	return status, err
}

// forwardPorts serves the listeners that this process was given until their session has ended.
func forwardPorts(cmd *cobra.Command, a *app.App, session string, numbers []string) error {
	ports, err := expose.Inherit(numbers)
	if err != nil {
		return err
	}
	service, err := a.Service(cmd)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	ports.Serve(ctx, service.Sandbox(session))
	for ; ; time.Sleep(expose.CheckEvery) {
		records, err := service.Records(ctx)
		var s api.Session
		if err == nil {
			s, err = records.Find(ctx, session)
		}
		if s.State == api.SessionEnded || err != nil && api.CodeOf(err) != api.CodeUnavailable {
			return err
		}
	}
}
