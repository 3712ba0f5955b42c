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

const heartbeatEvery = time.Second

// watcher follows the notices for one run.
type watcher struct {
	*Server
	record  *ledger.Run
	seq     int64
	revoked bool
	send    func(api.Notice) error
}

func (s *Server) watch(c *call, r *run) error {
	after, err := c.number("after")
	if err != nil {
		return err
	}
	return stream(c, func(send func(api.Notice) error) error {
		w := &watcher{Server: s, record: r.record, seq: int64(after), send: promptly(c, send)}
		news, stop := s.Ledger.Follow(r.claims)
		defer stop()
		return w.follow(c.ctx, news)
	})
}

func (w *watcher) follow(ctx context.Context, news <-chan struct{}) error {
	// The first heartbeat comes after what was missed, so that a frozen run never thaws under a revoked grant.
	heartbeat := time.NewTimer(0)
	defer heartbeat.Stop()
	err := w.catchUp(ctx)
	for err == nil {
		select {
		case <-news:
			err = w.catchUp(ctx)
			heartbeat.Reset(0) // it tells the run that it has all the notices of a cut
		case <-heartbeat.C:
			heartbeat.Reset(heartbeatEvery)
			// Passing over the notices of other workspaces spares the next catchUp a search through them.
			if relayed := w.Ledger.Relayed(); len(news) == 0 {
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

// catchUp sends all that has happened.
func (w *watcher) catchUp(ctx context.Context) error {
	for {
		notices, next, err := w.Ledger.Notices(ctx, w.record, w.seq)
		if err != nil {
			return err
		}
		// The grant is read after the notices, so that it is at least as new as they say.
		w.record, err = w.Ledger.Run(ctx, w.record.ID)
		if err != nil {
			return err
		}
		r, err := w.runOf(ctx, w.record)
		if err != nil {
			return err
		}
		if err := w.tell(r, notices); err != nil {
			return err
		}
		w.seq = next
		if len(notices) == 0 {
			return nil
		}
	}
}

func (w *watcher) tell(r *run, notices []ledger.Notice) error {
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
		} else if out.Paths = visiblePaths(r, n); len(out.Paths) == 0 {
			continue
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
	root := r.claims.Workspace.Key("")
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
