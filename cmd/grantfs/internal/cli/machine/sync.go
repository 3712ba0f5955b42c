package machine

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// SyncCommand returns `grantfs sync`.
func SyncCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync [DIR]",
		Short: "Publish the workspace now, and see what others have changed",
		Long: `Returns once the changes are in the bucket. On a host, the run is the mount that holds
DIR (default: the current directory).`,
		Example: "  make && grantfs sync",
		Args:    ui.Args("[DIR]"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var synced api.Synced
		err := a.CallSelf(args, func(self *api.RunClient, workspace string) (err error) {
			flushMappings(workspace)
			synced, err = self.Sync(cmd.Context())
			return err
		})
		switch api.CodeOf(err) {
		case api.CodeRevoked, api.CodeExpired:
			return ui.WithStatus(err, receipt.StatusStopped)
		case api.CodeUnavailable:
			return ui.WithStatus(err, receipt.StatusUnpublished)
		}
		if err != nil {
			return err
		}
		id := report.ShortID(synced.Run)
		if *asJSON {
			err = ui.PrintJSON(cmd, synced)
		} else if synced.Unpublished == "" || synced.Published+synced.Held > 0 {
			where := ui.Either(synced.Fork == "", "published", "in fork "+synced.Fork)
			ui.Notef(cmd, "run %s: %s %s, %d held", id, report.Count(synced.Published, "change"), where, synced.Held)
		}
		if synced.Unpublished != "" {
			err = api.WithHint(errors.New(synced.Unpublished), fmt.Sprintf("`grantfs runs show %s` on the host has the details", id))
			return ui.WithStatus(err, receipt.StatusUnpublished)
		}
		return err
	}
	return cmd
}

// flushMappings makes the kernel write back shared mappings, which the mount's own process cannot safely ask for.
// Errors are ignored, because the sync that follows reports them.
func flushMappings(workspace string) {
	if dir, err := os.Open(workspace); err == nil {
		defer dir.Close()
		_ = unix.Syncfs(int(dir.Fd()))
	}
}
