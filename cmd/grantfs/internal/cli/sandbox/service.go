package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// sessionOf describes a sandbox to the service.
func sessionOf(box launch.Sandbox, role api.CommandRole) api.NewSession {
	return api.NewSession{Token: box.Token, Env: box.Env, SessionSpec: api.SessionSpec{
		Image: box.Image, Command: box.Command, Args: box.Args, Role: role, User: box.User, Workdir: box.Workdir, Follows: box.Follows,
		FollowsContainer: box.FollowsContainer,
	}}
}

// detach starts a session, and prints its id.
func (f *runFlags) detach(cmd *cobra.Command, a *app.App, box launch.Sandbox, scope grant.Scope, fit bool) error {
	ctx := cmd.Context()
	service, err := a.Service(cmd)
	if err := cmp.Or(err, f.ports.Listen()); err != nil {
		return err
	}
	// An image's own command is often a shell, which ends at once without a terminal.
	req := sessionOf(box, api.CommandBackground)
	if len(box.Command) > 0 {
		req.Role = api.CommandMain
	}
	req.Name, req.IdleAfter = f.name, f.idle
	scope.Expose = append(scope.Expose, f.ports.Rules()...)
	if f.Workspace != "" && f.checkout == nil {
		// grantd mints this grant itself, so that it can extend it for as long as the session goes on.
		req.Agent, req.Scope, req.Fit = f.Agent, scope, fit
		req.Workspace, err = grant.ParseWorkspace(f.Workspace)
	} else {
		err = f.authorize(cmd, a, &box, scope, fit)
		req.Token = box.Token
	}
	if err != nil {
		return err
	}
	s, err := service.Create(ctx, req)
	if err != nil {
		return err
	}
	for _, note := range s.Notes {
		ui.Notef(cmd, "note: %s", report.Safe(note))
	}
	err = f.ports.Check(s.Claims)
	if err == nil {
		err = f.ports.Detach(s.ID, "--config", a.ConfigFile)
	}
	if err != nil {
		_, failure := service.Stop(ctx, s.ID, control.StopRequest{Status: launch.StatusNotStarted})
		return errors.Join(err, failure)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), s.ID)
	return err
}

// attach runs a sandbox to its end through the service, as a session that ends soon after this process does.
func (f *runFlags) attach(cmd *cobra.Command, a *app.App, box launch.Sandbox) (int, error) {
	ctx, release := context.WithCancel(cmd.Context())
	defer release()
	service, err := a.Service(cmd)
	if err != nil {
		return 0, err
	}
	req := sessionOf(box, api.CommandAttached)
	req.Name, req.IdleAfter = f.name, grant.Duration(envd.MaxAbsence)
	s, err := service.Create(ctx, req)
	if err != nil {
		return 0, err
	}
	f.runID = s.Run
	go service.Hold(ctx, s.ID)
	sandbox := service.Sandbox(s.ID)
	f.ports.Serve(ctx, sandbox)
	command, err := sandbox.Command(ctx)
	if err == nil && len(command) == 0 {
		err = launch.ErrNoCommand
	}
	if err == nil && box.Prepare != nil {
		err = box.Prepare(func(_ string, write func(io.Writer) error) error {
			layer, w := io.Pipe()
			defer layer.Close()
			go func() { w.CloseWithError(write(w)) }()
			return sandbox.ApplyLayer(ctx, layer)
		})
	}
	if err != nil {
		_, failure := service.Stop(ctx, s.ID, control.StopRequest{Status: launch.StatusNotStarted})
		return 0, errors.Join(err, failure)
	}
	client, _ := a.Client() // the service's client has it
	box.ID = api.SandboxOf(s.Run)
	stopOffering := offerRequests(cmd, client, s.Claims, &box)
	status, err := f.streams.Run(ctx, service.Commands(s.ID), envd.Command{Args: command, Stdin: box.Stdin, Stdout: box.Stdout, Stderr: box.Stderr})
	stopOffering()
	if err != nil {
		status = launch.StatusNotStarted
		if api.CodeOf(err) != api.CodeNotFound {
			ui.Notef(cmd, "%v", err)
		}
	}
	exit, err := service.Stop(ctx, s.ID, control.StopRequest{Status: status})
	if api.CodeOf(err) == api.CodeNotFound { // something else has ended it, such as a revocation
		return f.awaitExit(ctx, client)
	}
	return exit.Status(), err
}

// awaitExit returns the status of the sandbox's run, whose session has ended.
func (f *runFlags) awaitExit(ctx context.Context, client *api.Client) (int, error) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		run, err := client.FindRun(ctx, f.runID)
		switch {
		case err != nil:
			return 0, err
		case run.Exit != nil:
			return run.Exit.Status(), nil
		case run.State == api.StateLost:
			return 0, fmt.Errorf("the node of run %s has gone silent", report.ShortID(run.ID))
		}
	}
}
