package commit

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// LockKeys locks names for a caller that must look at the workspace under the locks of the request that it will make.
func (c *Committer) LockKeys(ctx context.Context, run *access.Run, names lock.Set) (held context.Context, unlock func(), err error) {
	held, unlock, _, err = c.lockKeys(ctx, run, "", names)
	return held, unlock, err
}

// lockKeys locks names once no other cut is half written there. If the locks can be had all the same, nobody is at work on
// that cut, and it is rolled back. own is the caller's cut as an earlier attempt left it, whose keys are locked too.
func (c *Committer) lockKeys(ctx context.Context, run *access.Run, id string, names lock.Set,
) (held context.Context, unlock func(), own *history.Cut, err error) {
	for err == nil {
		held, unlock, err = c.Locks.Keys.Lock(ctx, names)
		if err != nil {
			break
		}
		var other *history.Cut
		own, other, err = c.findUnended(held, run, id, names)
		if err == nil && other == nil && (own == nil || names.Covers(locksOf(own))) {
			return held, unlock, own, nil
		}
		unlock()
		switch {
		case err != nil:
		case other != nil:
			err = c.rollBackIdle(ctx, other)
		default:
			names = names.Union(locksOf(own))
		}
	}
	return nil, nil, nil, err
}

// findUnended returns the run's unended cut with that id, and another that writes some of names. Either may be nil.
func (c *Committer) findUnended(ctx context.Context, run *access.Run, id string, names lock.Set) (own, other *history.Cut, _ error) {
	cuts, err := c.History.UnendedCuts(ctx, run.Claims.Workspace)
	for _, cut := range cuts {
		if cut.Run == run.ID && cut.Cut == id {
			own = cut
		} else if writesAny(cut, names) {
			other = cut
		}
	}
	return own, other, err
}

// locksOf returns the locks under which a cut was written.
func locksOf(cut *history.Cut) lock.Set {
	names, ws := lock.Set{}, cut.Workspace
	for _, p := range cut.Priors {
		names.AddKey(ws, ws.Key(p.Path), p.Op != api.OpMkdir)
		if p.Before != nil && !p.Slot().Dir {
			names.Add(history.LockName(ws, p.Path, p.Before.Version), false)
		}
	}
	return names
}

// writesAny reports whether a cut changes a file that names has, or one in a directory that names has exclusively.
func writesAny(cut *history.Cut, names lock.Set) bool {
	return len(names) > 0 && slices.ContainsFunc(cut.Priors, func(p ledger.Prior) bool {
		name := lock.Name(cut.Workspace, cut.Workspace.Key(p.Path))
		if exclusive, named := names[name]; exclusive || named && p.Op != api.OpMkdir {
			return true
		}
		for dir := range paths.Ancestors(name) {
			if names[dir] {
				return true
			}
		}
		return false
	})
}
