package runs

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
)

func privateCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "private RUN",
		Short: "Print an archive of the dotfiles in a sandbox's home",
		Long: `Writes logins, transcripts and settings to standard output as a zstd tar archive, for
whoever may see the run. The workload chose its contents: do not unpack it as root.`,
		Example: `  grantfs runs private last | tar --zstd -t`,
		Args:    ui.Args("RUN"),
	}
	container := cmd.Flags().String("container", "", "in a pod, the container's `NAME`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if ui.IsTerminal(cmd.OutOrStdout()) {
			return api.WithHint(errors.New("an archive does not belong on a terminal"), "send it to a file, or to tar --zstd -t")
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		return client.CopyPrivate(cmd.Context(), cmd.OutOrStdout(), args[0], *container)
	}
	return cmd
}
