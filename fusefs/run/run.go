// Package run owns the life cycle of a run: verify, mount, watch, publish, capture, exit status and recovery.
//
// All that a run must not lose is in its directory, STATE/runs/ID, which the run's process keeps locked. Whoever gets
// the lock while the directory still exists finishes the run from there, with the code that finishes a live one.
package run

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/drain"
	"github.com/grantfs/grantfs/fusefs/memory"
	"github.com/grantfs/grantfs/fusefs/output"
	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Run is one mount under one grant. It is safe for concurrent use.
type Run struct {
	ID string
	// Mountpoint and Socket are paths on the node, for binding into a sandbox.
	Mountpoint, Socket string
	// Reached fails if the store refuses to serve the workspace. grantd is asked in the background while the run starts,
	// and whoever starts a sandbox must call this before the workload begins.
	Reached func() error
	// Session is set if the run is a session's.
	Session *api.SessionRun

	*state
	cache   *cache.Cache
	tree    *tree.Tree
	view    *view
	watcher *watcher
	output  *output.Sender
	mount   *fusefs.Mounted
	server  *http.Server
	// delay keeps a shutdown of the machine waiting until the run has finished.
	delay *drain.Delay

	claims atomic.Pointer[grant.Claims]
	// replayScope is set for a replay, and overrides the claims of each token.
	replayScope *api.ReplayScope
	// renewing guards token, which is the digest of the one that claims came from.
	renewing sync.Mutex
	token    string
	roots    roots
	memory   *memory.Limit

	stopOnce  sync.Once
	stopped   chan struct{}
	stopping  sync.Mutex // held during the stop, and guards stoppedBy
	stoppedBy receipt.Stop

	// The monitors end when Finish begins, and the workers after the last cut.
	monitors, workers group

	// ending is held for reading while a container finishes, and for writing while the run does.
	ending sync.RWMutex
	ended  bool
	exit   receipt.Exit
	// unfinished is why the run needs recovery.
	unfinished error
	// idle is set once a host mount has been removed with nobody using it.
	idle atomic.Bool
	// unmounted is signaled when the run's socket ends a host mount.
	unmounted  chan struct{}
	finishOnce sync.Once
	finished   chan struct{}
}

// Claims returns the grant now in force.
func (r *Run) Claims() *grant.Claims { return r.claims.Load() }

// Stopped is closed when the grant is revoked or runs out, the run overruns its disk or memory, or by StopForShutdown.
// The caller then kills its containers and calls Finish.
func (r *Run) Stopped() <-chan struct{} { return r.stopped }

// Log returns the node's half of the run's log.
func (r *Run) Log() *audit.Log { return r.log }

// Client returns a client that calls grantd as the run.
func (r *Run) Client() *api.RunClient { return r.client }

// logStop ignores a failure, which must not delay a stop. The run's exit has the reason too.
func (r *Run) logStop(reason receipt.Stop, detail string) {
	_ = r.log.Append(receipt.Event{Kind: receipt.Stopped, Target: string(reason), Reason: detail})
}

func (r *Run) stop(reason receipt.Stop, detail string) {
	r.stopOnce.Do(func() {
		r.stopping.Lock()
		defer r.stopping.Unlock()
		if r.record.Kind == api.KindMount {
			r.tree.Revoke()
		} else {
			r.tree.Stop()
		}
		r.logStop(reason, detail)
		slog.Warn("stopping the run", "run", r.ID, "reason", reason)
		r.stoppedBy = reason
		close(r.stopped)
	})
}

// stopReason waits for a stop that is under way, since the requests that it fails can make the command exit first.
func (r *Run) stopReason() receipt.Stop {
	r.stopping.Lock()
	defer r.stopping.Unlock()
	return r.stoppedBy
}

// group is goroutines that end together.
type group struct {
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func (g *group) init() { g.ctx, g.cancel = context.WithCancel(context.Background()) }

func (g *group) start(f func(context.Context)) { g.wg.Go(func() { f(g.ctx) }) }

func (g *group) end() {
	g.cancel()
	g.wg.Wait()
}
