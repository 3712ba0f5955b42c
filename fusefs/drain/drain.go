// Package drain tells a machine's runs that it is shutting down, and waits until they have ended.
//
// Each process that must end before containerd and grantd listens on an abstract Unix socket. Such sockets need no registry:
// the kernel lists them for all users and state directories, removes one when its process dies, and hides them from
// sandboxes, which have their own network namespaces. Root connects to ask the process to end, and the process closes the
// connection when it has.
package drain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const prefix = "@grantfs/drain/"

// listening matches the lines of /proc/net/unix for sockets that accept connections and have the prefix.
var listening = regexp.MustCompile(`(?m)^\S+ \S+ \S+ 00010000 .* ` + prefix + `([\w-]+)$`)

// Delay keeps All from returning until it is released.
type Delay struct {
	listener *net.UnixListener
	asked    chan struct{}
	released context.Context
	release  context.CancelFunc
}

// NewDelay makes All wait for the caller. The name must be unique on the machine.
func NewDelay(name string) (*Delay, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: prefix + name})
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the machine's shutdown: %w", err)
	}
	d := &Delay{listener: listener, asked: make(chan struct{})}
	d.released, d.release = context.WithCancel(context.Background())
	go d.accept()
	return d, nil
}

// Asked is closed when the machine is shutting down.
func (d *Delay) Asked() <-chan struct{} { return d.asked }

// Release lets the shutdown go on. It is safe to call more than once.
func (d *Delay) Release() {
	_ = d.listener.Close() // it may be closed already
	d.release()
}

func (d *Delay) accept() {
	ask := sync.OnceFunc(func() { close(d.asked) })
	for {
		conn, err := d.listener.AcceptUnix()
		if err != nil {
			return
		}
		if !fromRoot(conn) {
			_ = conn.Close()
			continue
		}
		ask()
		context.AfterFunc(d.released, func() { _ = conn.Close() })
	}
}

func fromRoot(conn *net.UnixConn) (root bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		root = err == nil && peer.Uid == 0
	})
	return err == nil && root
}

// All asks every holder of a Delay to end, and returns once all are released, including those that were created meanwhile.
// It calls asking with each name first. The caller must be root.
func All(ctx context.Context, asking func(name string)) error {
	asked := map[string]bool{}
	for {
		table, err := os.ReadFile("/proc/net/unix")
		if err != nil {
			return err
		}
		var names []string
		for _, match := range listening.FindAllSubmatch(table, -1) {
			if name := string(match[1]); !asked[name] {
				asked[name] = true
				names = append(names, name)
			}
		}
		if len(names) == 0 {
			return nil
		}
		var all sync.WaitGroup
		failures := make([]error, len(names))
		for i, name := range names {
			asking(name)
			all.Go(func() { failures[i] = await(ctx, name) })
		}
		all.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
	}
}

// await asks the holder of a Delay to end, and waits until the Delay is released.
func await(ctx context.Context, name string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", prefix+name)
	if errors.Is(err, syscall.ECONNREFUSED) { // it has just ended
		return nil
	}
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.Copy(io.Discard, conn) // a reset also means that it has ended
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%s has not ended: %w", name, context.Cause(ctx))
	}
	return err
}
