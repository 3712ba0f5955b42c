package gateway

import (
	"context"
	"net"
	"strconv"

	"github.com/grantfs/grantfs/grantd/api"
)

// DialLoopback connects to a server of the sandbox's own. The gateway's listeners are not among them, since they act under
// the sandbox's grant.
func (g *Gateway) DialLoopback(ctx context.Context, port uint16) (*net.TCPConn, error) {
	if own := strconv.Itoa(int(port)); Address != "127.0.0.1:"+own {
		if conn := g.dialInside(ctx, "localhost", own); conn != nil {
			return conn, nil
		}
	}
	return nil, api.WithHint(api.Errorf(api.CodeConflict, "nothing in the sandbox listens on port %d", port), "start its server on 127.0.0.1 or on all addresses")
}
