package tree

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// slackEvery is how many entries make a listing hold for another RefreshEvery.
	slackEvery = 100_000

	// staleAfter is how long an operation waits for a new listing when it can make do with the old one.
	staleAfter = 2 * time.Second
)

// listing is a directory as the bucket had it no earlier than began.
type listing struct {
	api.Listing
	began time.Time
	epoch staging.Epoch
	rules *grant.Rules
	// client asks as of the notice up to which the tree showed cuts then.
	client *api.RunClient
}

// listCall is a request to grantd, made in the background.
type listCall struct {
	api.ListRequest
	began time.Time
	done  bool
	err   error
	// pausing is set between an attempt that failed and the next.
	pausing atomic.Bool
	// giveUp makes the present attempt the last.
	giveUp func()

	// owed has the directories that it names and has yet to bring. It is nil if it asks for single names.
	owed map[string]bool
	// overtaken has, for each refresh since it began, the directories that it may have seen too early.
	overtaken []func(dir string) bool
}

// owes reports whether the call has yet to bring something that it was made for, and that a refresh may concern.
func (call *listCall) owes(affected func(dir string) bool) bool {
	for dir := range call.owed {
		if affected(dir) {
			return true
		}
	}
	return call.owed == nil
}

type lister struct {
	// ready holds listings until their directories are needed, so that the rest never become nodes.
	ready map[string]listing
	calls map[*listCall]bool
	pace  pace
	eager int // calls made by statEagerly
}

// trustedFor returns how much longer a directory's listing holds.
func (t *Tree) trustedFor(dir *node) time.Duration {
	return max(0, time.Until(dir.dir.listed.Add(t.opts.RefreshEvery+dir.dir.slack)))
}

// current brings a directory up to date if that needs no request, and reports whether it is.
func (t *Tree) current(dir *node) bool {
	if !dir.linked() {
		return true
	}
	if l, ok := t.lister.ready[dir.dir.path]; ok {
		delete(t.lister.ready, l.Dir)
		switch {
		case !l.began.After(dir.dir.listed):
		case l.Large:
			dir.dir.large = true
		default:
			t.merge(dir, l)
		}
	}
	return t.trustedFor(dir) > 0
}

// load waits until a directory is up to date, to look up name or, if that is "", to read it all. While the store is
// away it makes do with what it knows, if it can.
func (t *Tree) load(c Caller, dir *node, name string) error {
	holds := func() bool {
		t.current(dir)
		return !dir.linked() || t.nameTrustedFor(dir, name) > 0
	}
	if holds() {
		return nil
	}
	began := time.Now()
	if parent := dir.parent(); dir.dir.local && parent != nil {
		if err := t.load(c, parent, dir.names[0].name); err != nil {
			return err
		}
	}
	t.statEagerly(dir, name)
	if name == "" && !holds() {
		t.sweepFrom(dir)
	}
	var own *listCall
	for !holds() && dir.dir.sighting(name).began.Before(began) {
		known := (!dir.dir.sighting(name).began.IsZero() || dir.child(name) != nil) && !dir.dir.isOutdated(name)
		switch {
		case known && (t.slow() || own != nil && own.err != nil):
			return nil
		case own != nil && own.err != nil:
			return own.err
		case own == nil || own.done:
			own = t.callFor(dir, name)
		}
		if err := t.wait(c); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) slow() bool {
	for call := range t.lister.calls {
		if time.Since(call.began) > staleAfter {
			return true
		}
	}
	return false
}

// list starts a listing. If it is for one directory, the answer is merged even if nobody waits for it any more.
func (t *Tree) list(req api.ListRequest, dir *node) *listCall {
	var call *listCall
	call = t.call(req, func(l listing) error {
		err := l.client.List(t.ctx, req, func(got api.Listing) error {
			t.mu.Lock()
			defer t.mu.Unlock()
			if !call.owed[got.Dir] && slices.ContainsFunc(call.overtaken, func(affected func(string) bool) bool { return affected(got.Dir) }) {
				return nil
			}
			delete(call.owed, got.Dir)
			if l.Listing = got; l.began.After(t.lister.ready[l.Dir].began) {
				t.lister.ready[l.Dir] = l
			}
			if dir != nil && dir.dir.path == l.Dir {
				t.current(dir)
			}
			t.prefetch.exhausted = false
			t.announce()
			return nil
		})
		time.AfterFunc(t.opts.RefreshEvery, t.dropExpired)
		return err
	})
	call.owed = map[string]bool{}
	for _, named := range slices.Concat(req.Dirs, req.Likely) {
		call.owed[named] = true
	}
	return call
}

// call makes a request in the background. Each attempt is given a listing that lacks only the answer.
func (t *Tree) call(req api.ListRequest, attempt func(listing) error) *listCall {
	retries, giveUp := context.WithCancel(t.ctx)
	call := &listCall{ListRequest: req, began: time.Now(), giveUp: giveUp}
	t.lister.calls[call] = true
	rules := t.rules
	go func() {
		defer giveUp()
		err := api.RetryFor(retries, cache.Patience, func(func(int64)) error {
			call.pausing.Store(false)
			t.mu.Lock()
			l := listing{began: time.Now(), epoch: t.area.Epoch(), rules: rules, client: t.opts.Client.AsOf(t.seq)}
			t.mu.Unlock()
			err := attempt(l)
			call.pausing.Store(api.CodeOf(err) == api.CodeUnavailable)
			return err
		})
		t.mu.Lock()
		defer t.mu.Unlock()
		call.done, call.err = true, err
		delete(t.lister.calls, call)
		t.announce()
		if err == nil {
			t.prefetch.exhausted = false
			t.resumePrefetch()
		}
	}()
	return call
}

func (t *Tree) dropExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.lister.ready, func(_ string, l listing) bool { return time.Since(l.began) >= t.opts.RefreshEvery })
}

// loadAll waits until every directory below top has been listed, and since then if it is known to have changed. It
// reports whether it had to unlock the tree.
func (t *Tree) loadAll(c Caller, top *node, since time.Time) (waited bool, err error) {
	var missing []string
	var visit func(dir *node)
	visit = func(dir *node) {
		if t.current(dir); dir.dir.listed.IsZero() || dir.dir.isOutdated("") && dir.dir.listed.Before(since) {
			missing = append(missing, dir.dir.path)
			return
		}
		for _, e := range dir.dir.byName {
			if e.node.dir != nil {
				visit(e.node)
			}
		}
	}
	if visit(top); len(missing) == 0 {
		return false, nil
	}
	if len(missing) > maxFrontier {
		missing = []string{top.dir.path}
	}
	call := t.list(api.ListRequest{Dirs: slices.Clip(missing), Ahead: api.Everything}, nil)
	for !call.done {
		if err := t.wait(c); err != nil {
			return true, err
		}
	}
	return true, call.err
}
