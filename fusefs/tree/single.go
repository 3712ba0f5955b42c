package tree

import (
	"path"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// A directory is listed to look up a name in it, unless it fills more than a page. Then names are asked for singly, and
// each one earns a page towards another attempt at the listing.
const (
	// eagerStats is how many of a run's first lookups ask for their names at once, without waiting to learn that.
	eagerStats = 8
	// maxEarned is the most objects that lookups list.
	maxEarned = 1 << 20
)

// sighting says when, and under which grant, the run last learned what a name leads to. The zero value means never.
type sighting struct {
	began time.Time
	rules *grant.Rules
}

// usage is how a directory has been looked at, and what that has shown apart from its listing.
type usage struct {
	// singles has the names that were asked for singly since the listing.
	singles map[string]sighting
	// large is set once a lookup has found it too large to list, and until it is listed all the same.
	large  bool
	misses int // the lookups that have needed a request since then
	visit
	// streakStart is the start of the latest streak of prefetching that began in it.
	streakStart int64
	// slack is how much longer than usual its listing is trusted, because another would take long.
	slack time.Duration
}

func (d *directory) sighting(name string) sighting {
	if s, ok := d.singles[name]; ok {
		return s
	}
	return sighting{d.listed, d.seenUnder}
}

// hasUnseen reports whether the directory has entries that the run has never been told of.
func (d *directory) hasUnseen() bool { return d.large && d.listed.IsZero() }

// nameTrustedFor returns how much longer what is known of one name holds.
func (t *Tree) nameTrustedFor(dir *node, name string) time.Duration {
	if dir.dir.isOutdated(name) {
		return 0
	}
	if s, ok := dir.dir.singles[name]; ok {
		return max(t.trustedFor(dir), time.Until(s.began.Add(t.opts.RefreshEvery)))
	}
	return t.trustedFor(dir)
}

// mayStat reports whether grantd would answer for the name without logging a refusal, as it does for one that the run
// may only write.
func (t *Tree) mayStat(dir *node, name string) bool {
	p := join(dir.dir.path, name)
	return name != "" && t.claims.Workspace.CheckPath(p) == nil &&
		(t.rules.Check(grant.Read, p, false).Allowed || t.rules.Dir(p) == grant.Visible || t.rules.AllowsBelow(p))
}

// beginning reports whether the run may still be on the way to its first file.
func (t *Tree) beginning() bool { return t.lister.eager < eagerStats && t.prefetch.opens == 0 }

// statEagerly races the listing for one of the first lookups, so that the way to the first file takes one short round
// trip for each directory, whatever their sizes.
func (t *Tree) statEagerly(dir *node, name string) {
	d := dir.dir
	if t.beginning() && d.listed.IsZero() && !d.large && !d.local && name != "" {
		if t.lister.eager++; t.mayStat(dir, name) {
			t.stat(dir, name)
		}
	}
}

// statInLarge asks for one name in a large directory, and tries the listing again whenever such calls have quadrupled.
func (t *Tree) statInLarge(dir *node, name string) *listCall {
	d := dir.dir
	if d.misses++; d.misses > 1 && powerOfFour(d.misses) && d.misses*minAhead <= maxEarned {
		t.list(api.ListRequest{Likely: []string{d.path}, Ahead: d.misses * minAhead}, dir)
	}
	return t.stat(dir, name)
}

// stat asks for names in one directory, and merges the answer.
func (t *Tree) stat(dir *node, names ...string) *listCall {
	d, paths := dir.dir, make([]string, len(names))
	for i, name := range names {
		paths[i] = join(d.path, name)
	}
	return t.call(api.ListRequest{}, func(l listing) error {
		entries, err := l.client.Stat(t.ctx, paths...)
		if err != nil {
			return err
		}
		found := make(map[string]*api.Entry, len(entries))
		for i, e := range entries {
			found[e.Path] = &entries[i]
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, p := range paths {
			name := path.Base(p)
			seen := d.sighting(name).began
			// An eager call does not settle that a name is absent. Whoever goes on to create it needs the listing.
			wanted := found[p] != nil || d.large || !seen.IsZero()
			if wanted && dir.linked() && p == join(d.path, name) && l.began.After(seen) {
				t.mergeSingle(dir, name, found[p], l)
			}
		}
		return nil
	})
}

// mergeSingle makes one name lead to e, which may be nil, except where the run's own changes are newer.
func (t *Tree) mergeSingle(dir *node, name string, e *api.Entry, l listing) {
	d := dir.dir
	cached, changed := t.nameTrustedFor(dir, name) > 0, false
	if e != nil {
		d.local, changed = false, t.mergeEntry(dir, name, *e, l)
	} else if old := d.byName[name]; old != nil {
		changed = t.vanish(old, l, false)
	}
	if d.singles == nil {
		d.singles = map[string]sighting{}
	}
	d.singles[name] = sighting{l.began, l.rules}
	if changed {
		t.entriesChanged(dir, cached, name)
	}
}

// loadToRemove waits until it can be known whether a removal leaves the directory empty.
func (t *Tree) loadToRemove(c Caller, dir *node) error {
	var own *listCall
	for !t.current(dir) && dir.dir.listed.IsZero() && !dir.dir.large && len(dir.dir.singles) > 0 {
		if own != nil && own.err != nil {
			return own.err
		}
		if own == nil || own.done {
			own = t.listToLookUp(dir)
		}
		if err := t.wait(c); err != nil {
			return err
		}
	}
	return nil
}
