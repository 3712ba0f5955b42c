package app

import (
	"errors"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/remote"
	"github.com/grantfs/grantfs/grantd/api"
)

// HasService reports whether the node has a sandbox service: a remote one, or one that answers at its socket.
func (a *App) HasService() bool {
	node, err := a.Node()
	if err != nil || strings.Contains(node.Serve, "://") {
		return err == nil
	}
	conn, err := net.Dial("unix", node.Serve)
	return err == nil && conn.Close() == nil
}

// Service returns a client for the sandbox service. If there is none and this process can use containerd, it does the
// service's work itself.
func (a *App) Service(cmd *cobra.Command) (*remote.Client, error) {
	client, err := a.Client()
	if err != nil {
		return nil, err
	}
	node, err := a.Node()
	if err != nil {
		return nil, err
	}
	if a.HasService() {
		return remote.Dial(node, client)
	}
	containerd, err := DialContainerd(cmd)
	if err != nil {
		return nil, OrService(err)
	}
	return remote.Over(client, serve.InProcess(client, launch.Local{Client: containerd, Node: node})), nil
}

// OrService adds to a failure to reach containerd that the sandbox service would do instead.
func OrService(err error) error {
	failure := api.Flatten(err)
	return api.WithHint(errors.New(failure.Message), failure.Hint+"; or have `grantfs serve` running, which starts sandboxes for any user")
}
