// Package app gives commands what they work with: the node's configuration, a client for grantd and a grant.
package app

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
)

// App is what all commands share. Nothing is loaded before a command asks for it.
type App struct {
	// ConfigFile is the value of --config.
	ConfigFile string
	Node       func() (conf.Node, error)
	Client     func() (*api.Client, error)
}

// New returns an App that has loaded nothing yet.
func New() *App {
	a := new(App)
	a.Node = sync.OnceValues(func() (conf.Node, error) { return conf.LoadNode(a.ConfigFile) })
	a.Client = sync.OnceValues(func() (*api.Client, error) {
		node, err := a.Node()
		if err != nil {
			return nil, err
		}
		if InSandbox() && !strings.Contains(node.Grantd, "://") {
			return nil, api.WithHint(errors.New("this command needs grantd, which a sandbox cannot reach"),
				"in a sandbox, use whoami, sync, delegate, ask, spawn, fork and secret get; `grant verify --keys` works offline")
		}
		return node.Dial()
	})
	return a
}

// OwnNode is the node's configuration for commands that keep state. A user who does not own the node's state directory
// gets one of their own.
func (a *App) OwnNode() (conf.Node, error) {
	node, err := a.Node()
	if err != nil || os.Geteuid() == 0 {
		return node, err
	}
	dir := node.StateDir
	var st syscall.Stat_t
	for errors.Is(syscall.Stat(dir, &st), syscall.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	if int(st.Uid) == os.Geteuid() {
		return node, nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return node, api.WithHint(err, "set HOME or XDG_STATE_HOME, below which your mounts keep their state")
		}
		base = filepath.Join(home, ".local", "state")
	}
	node.StateDir = filepath.Join(base, "grantfs")
	return node, nil
}

// InSandbox reports whether this process runs in a sandbox.
func InSandbox() bool {
	_, err := os.Stat(run.SandboxSocket)
	return err == nil
}

// CallSelf passes use a client for the socket of this sandbox's run, and its workspace. On a host the run is that of
// the mount that holds the directory in args, by default the current one.
func (a *App) CallSelf(args []string, use func(self *api.RunClient, workspace string) error) error {
	if InSandbox() {
		client, err := api.New(run.SandboxSocket)
		if err != nil {
			return err
		}
		return use(client.As(api.Self), "/workspace")
	}
	m, err := run.Locate(cmp.Or(append(args, ".")...))
	if errors.Is(err, run.ErrNotMounted) {
		return api.WithHint(err, "run this inside a sandbox or a mounted workspace")
	} else if err != nil {
		return err
	}
	node, err := a.OwnNode()
	if err != nil {
		return err
	}
	return m.Call(node.StateDir, func(self *api.RunClient) error { return use(self, m.Mountpoint) })
}

// DialContainerd connects to containerd. Notes about its work go to cmd's standard error.
func DialContainerd(cmd *cobra.Command) (*launch.Client, error) {
	return launch.Dial(func(format string, args ...any) { ui.Notef(cmd, format, args...) })
}
