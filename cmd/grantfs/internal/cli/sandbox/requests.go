package sandbox

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/prompt"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// offerRequests has the sandbox's requests put to the user until stop, if it can make any and its streams are this
// process's terminal. It replaces those streams.
func offerRequests(cmd *cobra.Command, client *api.Client, claims *grant.Claims, box *launch.Sandbox) (stop func()) {
	terminal := prompt.Open(os.Stdin, os.Stdout, os.Stderr)
	if terminal == nil || !claims.MayAsk || box.Stdout != os.Stdout || box.Stderr != os.Stderr {
		return func() {}
	}
	stdin, stdout, stderr := terminal.Streams()
	box.Stdout, box.Stderr = stdout, stderr
	if box.Stdin != nil {
		box.Stdin = stdin
	}
	id := api.RunOf(box.ID)
	return terminal.Ask(cmd.Context(), client, func(run api.Run) bool { return run.ID == id })
}
