package machine

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs/drain"
	"github.com/grantfs/grantfs/grantd/api"
)

// DrainCommand returns `grantfs drain`.
func DrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "drain",
		Short: "End and publish every run on this machine",
		Long: `grantfs-drain.service runs this at shutdown. Sandboxes get SIGTERM and 10 seconds to
end, and users of mounts as long to leave. A publish that stalls for 30 seconds is left
for "grantfs recover".`,
		Example: "  sudo grantfs drain",
		Args:    ui.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return api.WithHint(errors.New("only root can end all of a machine's runs"), "run it with sudo")
			}
			ctx, cancel := ui.Interruptible(cmd)
			defer cancel()
			return drain.All(ctx, func(name string) { ui.Notef(cmd, "waiting for %s", name) })
		},
	}
}
