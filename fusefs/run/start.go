package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/memory"
	"github.com/grantfs/grantfs/fusefs/output"
	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	startTimeout = 30 * time.Second
	reachTimeout = 2 * time.Second
	// statusNotStarted is the workload's status in a run that was verified and could not be mounted.
	statusNotStarted = 125
)

// Options describe a run to start.
type Options struct {
	Node conf.Node
	// ID is the run's id, from api.NewID. The caller chooses it, so that it can note it before the run exists.
	ID           string
	Token, Agent string
	Info         api.RunInfo
	// Mountpoint comes from CheckMountpoint. If it is empty the run makes one that only its own user can reach.
	Mountpoint string
	// UID and GID own the workspace's files.
	UID, GID uint32
	// RootUID is how the node numbers the workload's root, which may be in a user namespace.
	RootUID uint32
	// Inspect makes the mount read-only and noexec. NoFollow shows its links and does not follow them.
	Inspect, NoFollow bool
	// Program is the path of the grantfs executable, which is started when the run needs recovery.
	Program string
	// Freeze is called with true when the run has been cut off from grantd for too long, and with false when it
	// reconnects or stops. Calls do not overlap, and none follows the start of Finish. If it is nil, the mount's
	// requests wait instead.
	Freeze func(frozen bool) `json:"-"`
	// Routes, if set, answers the paths below SandboxRoutes on the run's socket.
	Routes http.Handler `json:"-"`
}

func (o Options) request() api.StartRequest {
	if o.Info.Node == "" {
		o.Info.Node, _ = os.Hostname() // only a label
	}
	return api.StartRequest{ID: o.ID, Token: o.Token, Agent: o.Agent, RunInfo: o.Info}
}

// Refuse has grantd record that the node will not start a run.
func Refuse(ctx context.Context, o Options, reason error) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	client, err := o.Node.Dial()
	if err != nil {
		return err
	}
	// The run may have been refused because its command holds the token, which must not reach the record.
	req := o.request()
	req.Command = slices.Clone(req.Command)
	for i, arg := range req.Command {
		if o.Token != "" {
			req.Command[i] = strings.ReplaceAll(arg, o.Token, "TOKEN")
		}
	}
	return client.RefuseStart(ctx, req, reason)
}

// Start has grantd verify the grant, and mounts the workspace. If it fails it leaves nothing behind. ctx bounds only
// the start.
func Start(ctx context.Context, o Options) (*Run, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client, err := o.Node.Dial()
	if err != nil {
		return nil, err
	}
	started, err := client.StartRun(ctx, o.request())
	if err != nil {
		return nil, err
	}
	r := &Run{
		ID: o.ID, Session: started.Session, unmounted: make(chan struct{}, 1),
		stopped: make(chan struct{}), finished: make(chan struct{}), roots: roots{byID: map[string]Root{}},
	}
	r.Reached = checkReach(client.As(o.ID))
	r.output = output.New(r.sendOutput)
	r.memory = memory.New(r.grantedMemory)
	r.monitors.init()
	r.workers.init()
	var undo []func() error
	if err := r.open(o, client.As(o.ID), started, &undo); err != nil {
		for _, step := range slices.Backward(undo) {
			err = errors.Join(err, step())
		}
		_ = client.As(o.ID).Finish(ctx, receipt.Exit{Workload: statusNotStarted}) // if this fails, grantd marks the run as lost
		return nil, err
	}

	freeze := o.Freeze
	if freeze == nil {
		freeze = r.tree.Freeze
	}
	r.monitors.start(func(ctx context.Context) { r.enforceGrant(ctx, freeze) })
	r.workers.start(r.watcher.watch)
	r.workers.start(r.view.keepAdvancing)
	r.workers.start(r.publisher.KeepPinned)
	r.workers.start(func(ctx context.Context) { r.view.keepRefreshing(ctx, r.Claims) })
	r.workers.start(every(o.Node.PublishEvery, r.timedCut))
	r.workers.start(on(r.area.CutDue(), r.timedCut))
	r.workers.start(on(r.tree.LimitEntries(r.record.filesInMemory(), r.dir.join("")), r.pageOut))
	r.workers.start(every(flushEvery, r.flush))
	r.workers.start(func(context.Context) { r.record.recoverOrphans() })
	if o.Info.Kind == api.KindSandbox {
		r.monitors.start(r.watchDisk)
		r.monitors.start(r.watchMemory)
	} else if err := r.Reached(); err != nil {
		r.Finish(receipt.Exit{Workload: statusNotStarted})
		return nil, err
	}
	return r, nil
}

// checkReach asks in the background whether the workspace is there. Only a refusal counts, because a run can wait for a
// store or a grantd that is away.
func checkReach(client *api.RunClient) (wait func() error) {
	wait = sync.OnceValue(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), reachTimeout)
		defer cancel()
		if err := client.Reach(ctx); api.CodeOf(err) == api.CodeDenied {
			return err
		}
		return nil
	})
	go func() { _ = wait() }() // the next caller gets the answer
	return wait
}

// open makes the parts of a run, and adds to undo what removes each.
func (r *Run) open(o Options, client *api.RunClient, started api.Started, undo *[]func() error) error {
	claims, err := grant.Parse(started.Token)
	if err != nil {
		return err
	}
	r.replayScope = started.ReplayScope
	claims = r.replayScope.Over(claims)
	r.claims.Store(claims)
	r.token = receipt.TokenDigest(started.Token)
	node := o.Node
	node.StateDir, err = makeStateDir(node.StateDir)
	if err != nil {
		return err
	}
	d, err := createDir(runDir(node.StateDir, o.ID))
	if err != nil {
		return err
	}
	*undo = append(*undo, func() error {
		defer d.unlock()
		return d.remove()
	})
	r.Mountpoint, r.Socket = cmp.Or(o.Mountpoint, d.join(workspaceName)), d.join(socketName)
	rec, err := createRecord(d, header{
		ID: o.ID, Kind: o.Info.Kind, Node: node, Claims: claims, Mountpoint: r.Mountpoint, Program: o.Program,
	})
	if err != nil {
		return err
	}

	r.cache, err = cache.Open(cache.Options{
		Dir: filepath.Join(node.StateDir, "cache"), Limit: int64(node.CacheSize),
		Store: started.Store, Workspace: claims.Workspace, Client: client,
	})
	if err != nil {
		return err
	}
	*undo = append(*undo, r.cache.Close)
	r.state, err = openState(d, rec, client, r.cache)
	if err != nil {
		return err
	}
	*undo = append(*undo, r.close)
	r.tree, err = tree.New(tree.Options{
		Claims: claims, Client: client, Area: r.area, Cache: r.cache, Log: r.log, MayGrow: r.mayGrow,
		UID: o.UID, GID: o.GID, RootUID: o.RootUID, RefreshEvery: node.RefreshEvery, Seq: started.Seq,
	})
	if err != nil {
		return err
	}
	r.view = newView(r.tree, claims, started.Seq)
	r.watcher = &watcher{
		stream: client.Watch, maxSilence: node.FreezeAfter, view: r.view, stop: r.stop, renew: r.renew,
		heartbeats: make(chan struct{}, 1),
	}
	r.server, err = r.serve(o.Routes)
	if err != nil {
		return err
	}
	*undo = append(*undo, r.server.Close)
	return r.attach(o)
}

// attach mounts the tree. containerd notices the death of a shim; nothing would notice that of a host mount, so its
// recovery is started now, and waits.
func (r *Run) attach(o Options) (err error) {
	var standby *exec.Cmd
	if o.Info.Kind == api.KindMount {
		standby, err = r.record.startRecovery(r.ID)
	} else if o.Mountpoint == "" {
		err = os.Mkdir(r.Mountpoint, 0o700)
	}
	if err != nil {
		return err
	}
	r.mount, err = fusefs.Mount(r.Mountpoint, r.tree, fusefs.Options{
		Source: o.ID, Sandbox: o.Info.Kind == api.KindSandbox, ReadOnly: o.Inspect, NoExec: o.Inspect, NoFollow: o.NoFollow,
		GVisor: o.Info.Kind == api.KindSandbox && r.Claims().Isolation == grant.GVisor,
	})
	if err == nil && standby != nil {
		go r.record.keepRecovery(r.monitors.ctx, standby)
	}
	return err
}

// makeStateDir returns the state directory's path without links, as mount tables will show it.
func makeStateDir(path string) (string, error) {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return "", api.WithHint(fmt.Errorf("cannot use the state directory: %w", err), "set state_dir in the node's configuration")
	}
	return realPath(path)
}
