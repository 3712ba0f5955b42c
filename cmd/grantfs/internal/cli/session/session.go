// Package session has the commands that work with running sandboxes, and the service behind them.
package session

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/attach"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/remote"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// defaultGrace is what other container tools give a process to end.
const defaultGrace = grant.Duration(10 * time.Second)

// ExecCommand returns `grantfs exec`.
func ExecCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [-it] [-e NAME=VALUE] RUN -- COMMAND...",
		Short: "Run a command in a session",
		Long: `RUN is a session's name or id, or one of its runs. A paused session is resumed first.
The status is the command's, or 125 if the sandbox could not be reached or ended first.`,
		Example: `  grantfs exec dev -- make test
  grantfs exec -it dev -- sh`,
		Args: ui.Args("RUN", "COMMAND..."),
	}
	var flags attach.Flags
	flags.AddEnv(cmd)
	flags.AddTerminal(cmd)
	user := cmd.Flags().StringP("user", "u", "", "run as `USER` of the image, by name or number")
	workdir := cmd.Flags().StringP("workdir", "w", "", "start in `DIR`, which may be relative to the session's own")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command := args[1:]
		if command[0] == "--" {
			command = command[1:]
		} else if strings.HasPrefix(command[0], "-") {
			return ui.Misuse("%s comes after RUN: put flags before it, and the command after --", command[0])
		}
		if len(command) == 0 {
			return ui.Misuse("give a command after --")
		}
		env, err := flags.Env()
		if err != nil {
			return err
		}
		service, s, err := find(cmd, a, args[0])
		if err == nil && s.State != api.SessionRunning {
			// This waits for the session while a signal can still end this process. Later ones go to the command.
			_, err = service.Sandbox(cmp.Or(s.ID, s.Run)).Command(cmd.Context())
		}
		if err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		status, err := flags.Run(cmd.Context(), service.Commands(cmp.Or(s.ID, s.Run)), envd.Command{Args: command, Env: env, User: *user, Dir: *workdir})
		if err != nil {
			return ui.WithStatus(err, launch.StatusNotStarted)
		}
		return ui.ExitStatus(status)
	}
	return cmd
}

// find looks a sandbox up once, so that a name or "last" cannot come to mean another between two calls.
func find(cmd *cobra.Command, a *app.App, ref string) (*remote.Client, api.Session, error) {
	service, err := a.Service(cmd)
	if err != nil {
		return nil, api.Session{}, err
	}
	records, err := service.Records(cmd.Context())
	if err != nil {
		return nil, api.Session{}, err
	}
	s, err := records.Find(cmd.Context(), ref)
	return service, s, err
}

// StopCommand returns `grantfs stop`.
func StopCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop RUN...",
		Short: "End sandboxes, and publish what they wrote",
		Long: `Sends SIGTERM, and later SIGKILL. It returns once the changes are published. The status is 0,
or 75 or 77 as for run. A snapshot is deleted.`,
		Example: `  grantfs stop dev`,
		Args:    ui.Args("RUN..."),
	}
	grace := defaultGrace
	cmd.Flags().Func("grace", "wait this `TIME` before SIGKILL (default 10s)", ui.TextFlag(&grace))
	drop := cmd.Flags().Bool("drop", false, "end a session that is paused or out of reach without capturing its root file system")
	cmd.RunE = func(cmd *cobra.Command, args []string) (failures error) {
		for _, ref := range args {
			failures = errors.Join(failures, stop(cmd, a, ref, time.Duration(grace), *drop))
		}
		return failures
	}
	return cmd
}

func stop(cmd *cobra.Command, a *app.App, ref string, grace time.Duration, drop bool) error {
	ctx := cmd.Context()
	service, s, err := find(cmd, a, ref)
	if err != nil {
		return err
	}
	records, err := service.Records(ctx)
	if err != nil {
		return err
	}
	id := cmp.Or(s.ID, s.Run)
	if s.State == api.SessionSnapshot || drop && s.State == api.SessionPaused {
		return records.End(ctx, id)
	}
	exit, err := service.Stop(ctx, id, control.StopRequest{Grace: grace})
	switch code := api.CodeOf(err); {
	case code == api.CodeNotFound:
		ui.Notef(cmd, "%s had already ended", report.Safe(ref))
		return nil
	case err != nil && drop && s.ID != "":
		return records.End(ctx, id)
	case err != nil && s.State == api.SessionPaused:
		return api.WithHint(errors.New(api.Flatten(err).Message), "--drop ends it without resuming it, and loses its root file system")
	case err != nil:
		return err
	}
	client, err := a.Client()
	if err == nil {
		err = ui.PrintSummary(ctx, cmd, client, id)
	}
	if err != nil {
		ui.Notef(cmd, "no summary: %v", err)
	}
	exit.Workload = 0 // that it ended is what was asked for
	if exit.Status() != 0 {
		return ui.ExitStatus(exit.Status())
	}
	return nil
}

// PauseCommand returns `grantfs pause`.
func PauseCommand(a *app.App) *cobra.Command {
	return &cobra.Command{
		Use:   "pause RUN",
		Short: "Store a session's files in the bucket, and free its node",
		Long: `Its processes end. The next exec resumes it, with its root file system and scratch paths,
and starts its own command again.`,
		Example: `  grantfs pause dev`,
		Args:    ui.Args("RUN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := a.Service(cmd)
			if err == nil {
				err = service.Sandbox(args[0]).Pause(cmd.Context())
			}
			return err
		},
	}
}

// PsCommand returns `grantfs ps`.
func PsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{Use: "ps", Short: "List your sessions", Example: `  grantfs ps`, Args: ui.Args()}
	snapshots := cmd.Flags().Bool("snapshots", false, "list snapshots instead")
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		credential, err := client.Credential(cmd.Context(), time.Minute)
		if err != nil {
			return err
		}
		all, err := client.Sessions(credential.Credential).List(cmd.Context(), *snapshots)
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSONList(cmd, all)
		}
		rows := ui.NewTable(cmd, "SESSION", "NAME", "STATE", "MADE", "IMAGE", "WORKSPACE")
		for _, s := range all {
			rows.Row(report.ShortID(s.ID), cmp.Or(s.Name, "-"), string(s.State), humanize.Time(s.Created), s.Image, report.Safe(s.Claims.Workspace.String()))
		}
		return rows.Flush()
	}
	return cmd
}
