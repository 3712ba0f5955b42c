package run

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// controlName is the socket in a run's directory through which the node's root controls a sandbox. Unlike the run's own
// socket, it is not mounted there.
const controlName = "control.sock"

func controlPath(dir *os.File) string { return filepath.Join(fdPath(int(dir.Fd())), controlName) }

// ListenControl makes the run's control socket.
func (r *Run) ListenControl() (net.Listener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: controlPath(r.dir.lock)})
	if err != nil {
		return nil, fmt.Errorf("cannot make the run's control socket: %w", err)
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// DialControl connects to the control socket of a run on this node.
func DialControl(ctx context.Context, stateDir, id string) (net.Conn, error) {
	dir, err := os.Open(runDir(stateDir, filepath.Base(id)))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", controlPath(dir))
}
