package sandbox

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/mcp"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// MCPCommand returns `grantfs mcp`.
func MCPCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp --grant TOKEN [--image IMAGE]",
		Short: "Serve a grant to a coding agent over MCP",
		Long: `Speaks MCP on standard input and output, recorded as one run. --image adds commands in
a sandbox, which needs containerd or the service. In a sandbox, give no flags: the tools
are then whoami, sync, delegate, ask and spawn.`,
		Example: "  grantfs mcp --grant @token --image alpine",
		Args:    ui.Args(),
	}
	given := cmd.Flags().String("grant", "", "work under this `TOKEN`: the text or @FILE (default $"+app.GrantVariable+")")
	images := cmd.Flags().StringArray("image", nil, "let the agent run commands in `IMAGE`; the first is the default (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// However the client goes away, its sandboxes are ended and the run is finished. Clients send several signals in a
		// row, so a later one must not cut that short.
		ctx, stop := signal.NotifyContext(cmd.Context(), launch.Ending...)
		defer stop()
		signal.Ignore(syscall.SIGPIPE)
		if app.InSandbox() && cmd.Flags().NFlag() == 0 {
			return a.CallSelf(nil, func(self *api.RunClient, _ string) error { return mcp.ServeSandbox(ctx, self) })
		}
		if *given == "-" || *given == "" && cmd.Flags().Changed("grant") {
			return ui.Misuse("--grant takes a token or @FILE: standard input carries the protocol")
		}
		token, err := app.ReadToken(cmd, *given)
		if err != nil {
			return err
		}
		if err := serveMCP(ctx, cmd, a, token, *images); err != nil {
			return ui.WithStatus(err, transfer.Exit(err).Status())
		}
		return nil
	}
	return cmd
}

func serveMCP(ctx context.Context, cmd *cobra.Command, a *app.App, token string, images []string) error {
	claims, err := grant.Parse(token)
	if err != nil {
		return err
	}
	client, err := a.Client()
	if err != nil {
		return err
	}
	var sandboxes *mcp.Sandboxes
	if len(images) > 0 {
		service, err := a.Service(cmd)
		if err != nil {
			failure := api.Flatten(err)
			failure.Hint += "; without --image, the other tools need neither"
			return failure
		}
		sandboxes = &mcp.Sandboxes{Service: service, Grantd: client, Images: images, Token: token}
	}
	host, _ := os.Hostname() // the name is optional
	info := api.RunInfo{Node: host, Command: []string{"grantfs", "mcp"}}
	session, err := transfer.Open(ctx, client, api.StartRequest{Token: token, Agent: claims.Agent, RunInfo: info}, transfer.Limits{})
	if err != nil {
		return err
	}
	return mcp.Serve(ctx, session, client.As(session.ID()), sandboxes)
}
