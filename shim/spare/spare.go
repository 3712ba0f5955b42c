// Package spare is how a launcher and a shim agree on a container that is started ahead of its session. A spare has no grant,
// workspace or network, and only its first process runs. It ends if its launcher goes away before claiming it.
package spare

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// claimSocket is in a spare's directory.
const claimSocket = "claim.sock"

// Shape is all of a grant that decides how its container is made. A spare serves any grant of its shape.
type Shape struct {
	Memory int64   `json:"memory"`
	CPUs   float64 `json:"cpus"`
	Pids   int64   `json:"pids"`
	// Models is set if the grant has any, because agents then get files with their settings.
	Models bool `json:"models,omitempty"`
}

// ShapeOf returns a grant's shape, or false if no spare can serve it.
func ShapeOf(c *grant.Claims) (Shape, bool) {
	return Shape{c.Memory, c.CPUs, c.Pids, len(c.Models) > 0}, c.Isolation == "" && c.Network != grant.OpenNetwork
}

// Claims returns claims of the shape, which allow nothing.
func (s Shape) Claims() *grant.Claims {
	c := &grant.Claims{Memory: s.Memory, CPUs: s.CPUs, Pids: s.Pids}
	if s.Models {
		c.Models = []string{"none"}
	}
	return c
}

// Claim gives a spare what the annotations of another container would.
type Claim struct {
	Token   string `json:"token"`
	Agent   string `json:"agent"`
	Session string `json:"session"`
	Run     string `json:"run"`
}

// Dir returns the directory of a spare's sockets, which only root can enter.
func Dir(stateDir, container string) string {
	return filepath.Join(stateDir, "spares", filepath.Base(container))
}

// inDir calls use with the name of a socket, in a form that fits a socket address however deep its directory lies.
func inDir[T any](dir, name string, use func(*net.UnixAddr) (T, error)) (socket T, err error) {
	opened, err := os.Open(dir)
	if err != nil {
		return socket, err
	}
	defer opened.Close()
	return use(&net.UnixAddr{Name: filepath.Join("/proc/self/fd", strconv.Itoa(int(opened.Fd())), name)})
}

// Listen makes a socket in a spare's directory. With no name, it is the one that Hold connects to.
func Listen(dir, name string) (*net.UnixListener, error) {
	return inDir(dir, cmp.Or(name, claimSocket), func(address *net.UnixAddr) (*net.UnixListener, error) {
		listener, err := net.ListenUnix("unix", address)
		if err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return listener, err
	})
}

// Held is a spare that lasts until it is closed or claimed.
type Held struct{ *net.UnixConn }

// Hold connects to the shim of a spare.
func Hold(dir string) (Held, error) {
	conn, err := inDir(dir, claimSocket, func(address *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, address) })
	return Held{conn}, err
}

// ErrGone means that a spare had ended before it was claimed, so the claim has had no effect.
var ErrGone = errors.New("the spare has ended")

// Reply is a shim's answer to a Claim. It comes twice: when the shim has taken the claim on, and with the outcome.
type Reply struct {
	Refusal *api.Error `json:"refusal,omitempty"`
}

// Claim makes the spare a session's sandbox, and closes h.
func (h Held) Claim(ctx context.Context, claim Claim) error {
	defer h.Close()
	defer context.AfterFunc(ctx, func() { _ = h.Close() })()
	var reply Reply
	replies := json.NewDecoder(h)
	if json.NewEncoder(h).Encode(claim) != nil || replies.Decode(&reply) != nil {
		return ErrGone
	}
	if err := replies.Decode(&reply); err != nil {
		return cmp.Or(ctx.Err(), errors.New("the sandbox's shim has died"))
	}
	if reply.Refusal != nil {
		return reply.Refusal
	}
	return nil
}
