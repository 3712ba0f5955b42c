// Package shim is the containerd runtime io.containerd.grantfs.v1. It wraps the runc shim's task service: it starts a
// run before a container exists, confines the container to the run's grant, and keeps its exit from every client until
// the run has published.
package shim

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	runcmanager "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/manager"
	runctask "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/task"
	shimlib "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"

	"github.com/grantfs/grantfs/shim/install"
	"github.com/grantfs/grantfs/shim/runsc"
	"github.com/grantfs/grantfs/shim/spec"
)

// Main does what containerd's command line asks: start a shim, be one, or clean up after one. It is also the
// installer of a Kubernetes node, and what starts runsc.
func Main() {
	if runsc.IsLink() {
		fmt.Fprintf(os.Stderr, "%s: %v\n", spec.Runtime, runsc.Exec())
		os.Exit(1)
	}
	ctx := context.Background()
	m := manager{runcmanager.NewShimManager(spec.Runtime)}
	answered, err := install.Run(os.Args[1:])
	if !answered {
		answered, err = answerOldStart(ctx, m, os.Args[1:])
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", spec.Runtime, err)
		os.Exit(1)
	}
	if answered {
		return
	}
	gcPercent := debug.SetGCPercent(100) // what GOGC has asked for
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn:   func(ic *plugin.InitContext) (any, error) { return initService(ic, gcPercent) },
	})
	shimlib.RunShim(ctx, m)
}

func initService(ic *plugin.InitContext, gcPercent int) (any, error) {
	// containerd's library limits the Go runtime to suit a shim that only waits. This one serves a file system.
	runtime.SetDefaultGOMAXPROCS()
	debug.SetGCPercent(gcPercent)
	joinLogs()

	// The spec of an exec, with its secrets, goes to runc in a temporary file there. It must not touch a disk.
	if err := os.Setenv("XDG_RUNTIME_DIR", "/dev/shm"); err != nil {
		return nil, err
	}
	publisher, err := ic.GetByID(plugins.EventPlugin, "publisher")
	if err != nil {
		return nil, err
	}
	stop, err := ic.GetByID(plugins.InternalPlugin, "shutdown")
	if err != nil {
		return nil, err
	}
	s := &service{
		background: context.WithoutCancel(ic.Context),
		containerd: ic.Properties[plugins.PropertyGRPCAddress],
		events:     publisher.(shimlib.Publisher),
		containers: map[string]*container{},
	}
	s.runc, err = runctask.NewTaskService(ic.Context, exitFilter{s.events, s}, stop.(shutdown.Service))
	return s, err
}
