// Package install sets up a Kubernetes node, from the DaemonSet in docs/deploy/kubernetes.
package install

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
)

const (
	// nodeRoot is the node's file system, for a container in its PID namespace. Unlike a volume of "/", it holds on to
	// none of the node's mounts.
	nodeRoot = "/proc/1/root"
	// followEvery is far less than the minutes for which a token stays valid after the kubelet has renewed it.
	followEvery = 10 * time.Second
)

// install puts this program and grantfs on the node, with the node's configuration from dir, and adds the handler in
// handlerFile to containerd. Files are replaced by renaming, so running sandboxes keep the programs that they have.
func install(ctx context.Context, handlerFile, dir string) error {
	h, err := readHandler(handlerFile)
	if err != nil {
		return err
	}
	configuration, err := readConfiguration(dir)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	programs, err := os.OpenRoot(filepath.Dir(self))
	if err != nil {
		return err
	}
	defer programs.Close()
	if err := syscall.Chroot(nodeRoot); err != nil {
		return api.WithHint(fmt.Errorf("cannot enter the node's file system: %w", err), "run privileged, with hostPID")
	}
	d := daemon{program: "containerd", file: "/etc/containerd/config.toml", restart: []string{"systemctl", "restart", "containerd"}}
	// A node whose containerd cannot take the handler is left as it is.
	edited, err := d.plan(ctx, h)
	if err != nil {
		return err
	}
	for _, p := range []struct{ name, path string }{
		{"grantfs", filepath.Join(filepath.Dir(h.Path), "grantfs")}, // first, because a new shim relies on it
		{filepath.Base(self), h.Path},
	} {
		content, err := programs.ReadFile(p.name)
		if err != nil {
			return err
		}
		if err := replace(p.path, content, 0o755); err != nil {
			return err
		}
	}
	if err := configuration.write(); err != nil {
		return err
	}
	return d.apply(ctx, edited)
}

// follow keeps the node's configuration equal to that in dir until ctx ends. The kubelet renews the node's token there.
func follow(ctx context.Context, dir string) error {
	for {
		c, err := readConfiguration(dir)
		if err == nil {
			err = c.write()
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followEvery):
		}
	}
}

// configuration is the content of node.yaml and of the files beside it, by name.
type configuration map[string][]byte

func readConfiguration(dir string) (configuration, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c := configuration{}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "..") { // the kubelet's own
			continue
		}
		c[e.Name()], err = os.ReadFile(filepath.Join(dir, e.Name()))
		if err != nil {
			return nil, err
		}
	}
	// A mistake in this file would stop every sandbox of the node from starting.
	_, err = conf.LoadNode(filepath.Join(dir, filepath.Base(conf.NodeFile)))
	return c, err
}

func (c configuration) write() error {
	for name, content := range c {
		path := filepath.Join(filepath.Dir(conf.NodeFile), name)
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			continue
		}
		if err := replace(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func replace(path string, content []byte, mode fs.FileMode) error {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = renameio.WriteFile(path, content, mode, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s on the node: %w", path, err)
	}
	slog.Info("wrote", "file", path)
	return nil
}
