package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/grantd/api"
)

func runsPrivateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "private RUN",
		Short: "Write out what a sandbox kept under dot names in its home",
		Long: `Write the run's private state, such as logins, transcripts and settings, to standard
output as a zstd tar archive. Whoever may see the run can get it; no grant can. Its
contents are the workload's, links included, so do not unpack it as root.`,
		Example: `  grantfs runs private last | tar --zstd -t`,
		Args:    positional("RUN"),
	}
	container := cmd.Flags().String("container", "", "in a pod, the container's `NAME`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if isTerminal(cmd.OutOrStdout()) {
			return api.WithHint(errors.New("an archive does not belong on a terminal"), "send it to a file, or to tar --zstd -t")
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		return client.CopyPrivate(cmd.Context(), cmd.OutOrStdout(), args[0], *container)
	}
	return cmd
}
