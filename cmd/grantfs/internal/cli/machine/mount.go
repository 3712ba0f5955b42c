// Package machine has the commands for this machine's mounts and runs, and for checking the machine itself.
package machine

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// inspectTTL is short because a mount that is only for looking reads everything, and is easily forgotten.
const inspectTTL = 30 * time.Minute

type mountFlags struct {
	*app.GrantFlags
	view                           string
	ttl                            grant.Duration
	foreground, followLinks, serve bool
}

// MountCommand returns `grantfs mount`.
func MountCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mount (--grant TOKEN | --workspace URL | --run RUN) DIR",
		Short: "Mount a workspace on this machine",
		Long: `Only you can use the mount. With --grant it is a sandbox's /workspace, published every
30 seconds and by sync and unmount. With --workspace or --run it is read-only, nothing
is executable, and links are not followed.`,
		Example: `  grantfs mount --grant @token ./work
  grantfs mount --workspace s3://demo /mnt/demo
  grantfs mount --run last --foreground /mnt/run`,
		Args: ui.Args("DIR"),
	}
	f := mountFlags{GrantFlags: app.AddGrantFlags(cmd).ForkFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.view, "run", "", "show the workspace as `RUN` sees it, held changes included")
	flags.Func("ttl", "with --workspace or --run, last for this `TIME` (default 30m)", ui.TextFlag(&f.ttl))
	flags.BoolVar(&f.followLinks, "follow-links", false, "with --workspace or --run, follow symbolic links")
	flags.BoolVar(&f.foreground, "foreground", false, "stay until Ctrl-C or unmount, and exit with the run's status")
	flags.BoolVar(&f.serve, serveFlag, false, "")
	flags.Lookup(serveFlag).Hidden = true
	cmd.MarkFlagsMutuallyExclusive("grant", "ttl")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Only a second Ctrl-C cuts the publish short: a session that ends sends SIGTERM and SIGHUP together.
		ctx, release := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP)
		defer release()
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		context.AfterFunc(ctx, stop)
		if f.serve {
			return serveMount(ctx)
		}
		o, err := f.options(ctx, cmd, a, args[0])
		if err != nil {
			return err
		}
		if f.foreground {
			return mountInForeground(ctx, cmd, a, o)
		}
		if err := mountInBackground(ctx, o); err != nil {
			return err
		}
		ui.Notef(cmd, "run %s: mounted at %s; end it with `grantfs unmount`", report.ShortID(o.ID), o.Mountpoint)
		return nil
	}
	return cmd
}

func (f *mountFlags) options(ctx context.Context, cmd *cobra.Command, a *app.App, dir string) (o run.Options, err error) {
	o.Mountpoint, err = run.CheckMountpoint(dir)
	if err != nil {
		return o, err
	}
	o.Node, err = a.OwnNode()
	if err != nil {
		return o, err
	}
	o.Program, err = os.Executable()
	if err != nil {
		return o, err
	}
	client, err := a.Client()
	if err != nil {
		return o, err
	}
	o.ID, o.Info.Kind, o.UID, o.GID = api.NewID(), api.KindMount, uint32(os.Getuid()), uint32(os.Getgid())
	if cmd.Flags().Changed("run") {
		viewed, err := client.FindRun(ctx, f.view)
		if err != nil {
			return o, err
		}
		o.Info.View = viewed.ID
		if given := cmd.Flags().Changed; !given("grant") && !given("workspace") {
			if err := cmd.Flags().Set("workspace", viewed.Workspace.String()); err != nil {
				return o, err
			}
		}
	}
	scope := grant.Scope{Read: []string{"**"}, Mode: grant.ReadOnly, TTL: cmp.Or(f.ttl, grant.Duration(inspectTTL))}
	p, err := f.Resolve(ctx, cmd, client, scope, true)
	o.Token, o.Agent = p.Token, p.Agent
	o.Inspect = f.Workspace != "" || o.Info.View != ""
	o.NoFollow = o.Inspect && !f.followLinks
	return o, err
}

func mountInForeground(ctx context.Context, cmd *cobra.Command, a *app.App, o run.Options) error {
	r, err := run.Start(ctx, o)
	if err != nil {
		return err
	}
	ui.Notef(cmd, "run %s: mounted at %s; end it with Ctrl-C", report.ShortID(o.ID), o.Mountpoint)
	return endMount(cmd, a, o.ID, r.Serve(ctx))
}
