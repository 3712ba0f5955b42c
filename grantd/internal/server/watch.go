package server

import (
	"context"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// heartbeatEvery is how often an idle watch shows that its grant is still live. A node's freeze_after must be longer.
const heartbeatEvery = time.Second

// watchAPI streams notices to runs.
type watchAPI struct {
	draining <-chan struct{}
	ledger   *ledger.Ledger
	runs     *runStore
}

// watcher follows the notices for one run.
type watcher struct {
	*watchAPI
	record  *ledger.Run
	seq     int64
	revoked bool
	send    func(api.Notice) error
}

func (a *watchAPI) watch(c *call, r *run) error {
	after, err := c.number("after")
	if err != nil {
		return err
	}
	return stream(c, func(send func(api.Notice) error) error {
		w := &watcher{watchAPI: a, record: r.record, seq: int64(after), send: flushing(c, send)}
		changed, stop := a.ledger.Follow(r.claims)
		defer stop()
		return w.follow(c.ctx, changed)
	})
}

func (w *watcher) follow(ctx context.Context, changed <-chan struct{}) error {
	// Missed notices are sent before the first heartbeat, so that a frozen run never resumes under a revoked grant.
	heartbeat := time.NewTimer(0)
	defer heartbeat.Stop()
	err := w.catchUp(ctx)
	for err == nil {
		select {
		case <-changed:
			err = w.catchUp(ctx)
			heartbeat.Reset(0) // a heartbeat tells the run that it has all the notices of a cut
		case <-heartbeat.C:
			heartbeat.Reset(heartbeatEvery)
			// Skipping the notices of other workspaces saves the next catchUp from searching them.
			if relayed := w.ledger.Relayed(); len(changed) == 0 {
				w.seq = max(w.seq, relayed)
			}
			err = w.send(api.Notice{Seq: w.seq, Kind: api.NoticeHeartbeat})
		case <-w.draining:
			err = errDraining
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// catchUp sends every notice that the run has not had yet.
func (w *watcher) catchUp(ctx context.Context) error {
	for {
		notices, next, err := w.ledger.Notices(ctx, w.record, w.seq)
		if err != nil {
			return err
		}
		// The grant is read after the notices, so that it is at least as new as they say.
		w.record, err = w.ledger.Run(ctx, w.record.ID)
		if err != nil {
			return err
		}
		r, err := w.runs.load(ctx, w.record)
		if err != nil {
			return err
		}
		if err := w.sendNotices(r, notices); err != nil {
			return err
		}
		w.seq = next
		if len(notices) == 0 {
			return nil
		}
	}
}

func (w *watcher) sendNotices(r *run, notices []ledger.Notice) error {
	if r.Revoked != nil {
		if w.revoked {
			return nil
		}
		w.revoked = true
		return w.send(api.Notice{Seq: w.seq, Kind: api.NoticeRevoked})
	}
	for _, n := range notices {
		out := api.Notice{Seq: n.Seq, Kind: n.Kind}
		if n.Kind == api.NoticeGrant {
			out.Token = r.Token
		} else {
			out.Paths = visiblePaths(r, n)
			if len(out.Paths) == 0 {
				continue
			}
		}
		if err := w.send(out); err != nil {
			return err
		}
	}
	return nil
}

// visiblePaths returns the changed paths that a run may see, as its own workspace names them.
func visiblePaths(r *run, n ledger.Notice) (paths []string) {
	if r.ended(time.Now()) != nil {
		return nil
	}
	root := ledger.NoticeRoot(r.claims.Workspace, r.gate.Fork.ID())
	for _, changed := range n.Paths {
		path, inside := strings.CutPrefix(n.Prefix+changed, root)
		if inside && grant.CheckPath(path) == nil && shows(r.gate, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func shows(r *access.Run, path string) bool {
	visible := r.Rules.Check(grant.Read, path, false).Allowed || r.Rules.Dir(path) == grant.Visible
	return visible && (r.View == nil || shows(r.View, path))
}
