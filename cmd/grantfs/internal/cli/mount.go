package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

const debugTTL = 30 * time.Minute

type mountFlags struct {
	*authority
	view                           string
	ttl                            grant.Duration
	foreground, followLinks, serve bool
}

func mountCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "mount (--grant TOKEN | --workspace URL | --run RUN) DIR",
		GroupID: groupWork,
		Short:   "Mount a workspace on this machine",
		Long: `Mount a workspace at DIR, and return once it is ready. Only you can use the mount.

With --grant it is what a sandbox would have at /workspace. Changes are published every
30 seconds, by "grantfs sync" and by "grantfs unmount".

With --workspace or --run it is for looking: read-only, under a short grant in your name,
with nothing executable and with links shown but not followed.`,
		Example: `  grantfs mount --grant @token ./work
  grantfs mount --workspace s3://demo /mnt/demo
  grantfs mount --run last --foreground /mnt/run`,
		Args: positional("DIR"),
	}
	f := mountFlags{authority: authorityFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.view, "run", "", "show the workspace as `RUN` sees it, held changes included")
	flags.Func("ttl", "with --workspace or --run, last for this `TIME` (default 30m)", textFlag(&f.ttl))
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
		notef(cmd, "run %s: mounted at %s; end it with `grantfs unmount`", report.ShortID(o.ID), o.Mountpoint)
		return nil
	}
	return cmd
}

func (f *mountFlags) options(ctx context.Context, cmd *cobra.Command, a *app, dir string) (o run.Options, err error) {
	if o.Mountpoint, err = run.CheckMountpoint(dir); err != nil {
		return o, err
	}
	if o.Node, err = a.ownNode(); err != nil {
		return o, err
	}
	if o.Program, err = os.Executable(); err != nil {
		return o, err
	}
	client, err := a.client()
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
	scope := grant.Scope{Read: []string{"**"}, Mode: grant.ReadOnly, TTL: cmp.Or(f.ttl, grant.Duration(debugTTL))}
	p, err := f.resolve(ctx, cmd, client, scope, true)
	o.Token, o.Agent = p.token, p.agent
	o.Inspect = f.workspace != "" || o.Info.View != ""
	o.NoFollow = o.Inspect && !f.followLinks
	return o, err
}

func mountInForeground(ctx context.Context, cmd *cobra.Command, a *app, o run.Options) error {
	r, err := run.Start(ctx, o)
	if err != nil {
		return err
	}
	notef(cmd, "run %s: mounted at %s; end it with Ctrl-C", report.ShortID(o.ID), o.Mountpoint)
	return endMount(cmd, a, o.ID, r.Serve(ctx))
}

// ownNode is the node's configuration for commands that keep state. A user who does not own the node's state directory
// gets one of their own.
func (a *app) ownNode() (conf.Node, error) {
	node, err := a.node()
	if err != nil || os.Geteuid() == 0 {
		return node, err
	}
	dir := node.StateDir
	var st syscall.Stat_t
	for errors.Is(syscall.Stat(dir, &st), syscall.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	if int(st.Uid) == os.Geteuid() {
		return node, nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return node, api.WithHint(err, "set HOME or XDG_STATE_HOME, below which your mounts keep their state")
		}
		base = filepath.Join(home, ".local", "state")
	}
	node.StateDir = filepath.Join(base, "grantfs")
	return node, nil
}
