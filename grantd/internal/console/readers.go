package console

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

const (
	// maxReaders is more than the views that are open at once. A miss only costs a new grant and run.
	maxReaders = 128
	// readerIdle is below the time after which a silent run is marked lost by default.
	readerIdle = time.Minute
)

// reader is a job that only reads. It lasts for as long as its view is refreshed, which would otherwise leave a run in the
// ledger each time.
type reader struct {
	*job
	rules *grant.Rules
	used  atomic.Int64
	// outputFrom is the offset from which the viewed run's output is still of use.
	outputFrom atomic.Int64
	// patches has those of the page of changes that was shown last.
	patches atomic.Pointer[map[patchKey]*patch]
}

// readers are the open readers of everyone.
type readers struct {
	policy   func() *auth.Policy
	open     *lru.Cache[readerKey, *reader]
	starting singleflight.Group
}

// readerKey includes the policy, so that no grant is used under another than the one that allowed it.
type readerKey struct {
	policy    *auth.Policy
	viewer    string
	workspace grant.Workspace
	view      string
}

func newReaders(policy func() *auth.Policy, log *slog.Logger) (*readers, error) {
	open, err := lru.NewWithEvict(maxReaders, func(_ readerKey, r *reader) {
		if err := r.end(false); err != nil {
			log.Warn("cannot record the end of a run of the console", "run", r.ID(), "error", err)
		}
	})
	return &readers{policy: policy, open: open}, err
}

// read calls use with the viewer's reader of a workspace. If view is the id of a run, it sees the workspace as that run does.
func (v *visit) read(w grant.Workspace, view string, use func(*reader) error) error {
	key := readerKey{v.readers.policy(), fmt.Sprintf("%#v", v.viewer), w, view}
	for retried := false; ; retried = true {
		r, err := v.readers.get(v.ctx, v.client, key)
		if err != nil {
			return err
		}
		r.used.Store(time.Now().UnixNano())
		err = use(r)
		if code := api.CodeOf(err); retried || code != api.CodeExpired && code != api.CodeRevoked {
			return err
		}
		v.readers.open.Remove(key)
	}
}

func (rs *readers) get(ctx context.Context, client *api.Client, key readerKey) (*reader, error) {
	r, err, _ := rs.starting.Do(fmt.Sprintf("%p %s %q %s", key.policy, key.viewer, key.workspace, key.view), func() (any, error) {
		if r, ok := rs.open.Get(key); ok {
			return r, nil
		}
		// Others may be waiting for this reader too, so it does not depend on one request.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ioTimeout)
		defer cancel()
		j, err := startJob(ctx, client, key.workspace, false, api.RunInfo{View: key.view})
		if err != nil {
			return nil, err
		}
		r := &reader{job: j}
		r.rules, err = j.claims.Rules()
		if err != nil {
			return nil, err
		}
		r.used.Store(time.Now().UnixNano())
		rs.open.Add(key, r)
		return r, nil
	})
	if err != nil {
		return nil, err
	}
	return r.(*reader), nil
}

// grants returns the ids of the readers' grants.
func (rs *readers) grants() map[string]bool {
	ids := map[string]bool{}
	for _, r := range rs.open.Values() {
		ids[r.claims.ID] = true
	}
	return ids
}

func (rs *readers) upkeep(ctx context.Context) {
	defer rs.open.Purge()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(readerIdle / 4):
		}
		for _, key := range rs.open.Keys() {
			if r, ok := rs.open.Peek(key); ok && time.Since(time.Unix(0, r.used.Load())) > readerIdle {
				rs.open.Remove(key)
			}
		}
	}
}
