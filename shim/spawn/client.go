package spawn

import (
	"context"
	"encoding/json"
	"net"
	"net/http"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// NewClient returns, inside a sandbox, a client whose commands are children of that sandbox.
func NewClient() *envd.Client {
	transport := control.NewTransport(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", run.SandboxSocket)
	})
	return envd.NewClient(&http.Client{Transport: transport}, "http://shim"+Path)
}

// Command returns cmd as a child with a part of the sandbox's grant. It runs in the first image that the scope names, or
// else in the sandbox's own.
func Command(child api.Delegation, cmd envd.Command) (_ envd.Command, err error) {
	cmd.Extra, err = json.Marshal(child)
	return cmd, err
}
