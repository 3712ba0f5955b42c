package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/fusefs/drain"
	"github.com/grantfs/grantfs/grantd/api"
)

func drainCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:     "drain",
		GroupID: groupWork,
		Short:   "End and publish every run on this machine",
		Long: `End every sandbox and mount on this machine, whoever started it, and wait until their
changes are published. grantfs-drain.service runs this at shutdown, while containerd and
grantd are still there.

A sandbox gets SIGTERM, and is killed after 10 seconds, or at once if it has no handler.
The users of a mount have as long to leave it. A run whose publish makes no progress for
30 seconds leaves its changes on the disk, for "grantfs recover".`,
		Example: "  sudo grantfs drain",
		Args:    positional(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return api.WithHint(errors.New("only root can end all of a machine's runs"), "run it with sudo")
			}
			ctx, cancel := interruptible(cmd)
			defer cancel()
			return drain.All(ctx, func(name string) { notef(cmd, "waiting for %s", name) })
		},
	}
}
