package gate

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// asOf takes out of one call's answers the cuts of other runs that had not ended at a notice. It asks the ledger after
// the store has answered, and so knows of every cut that the answer can show. It is safe for concurrent use.
type asOf struct {
	g     *Gate
	run   *Run
	sight *sight
	seq   int64
	// filesOnly is as in scout.
	filesOnly bool

	mu   sync.Mutex
	cuts []RecentCut
	// before has what was there before those cuts as its overlay. It is nil if they change nothing that the run sees.
	before *scout
}

// asOf takes a nil seq for the present.
func (g *Gate) asOf(ctx context.Context, run *Run, s *scout, seq *int64) (*asOf, error) {
	a := &asOf{g: g, run: run, sight: s.sight, filesOnly: s.filesOnly}
	if seq != nil {
		a.seq = min(*seq, Unended-1)
		return a, nil
	}
	var err error
	a.seq, err = g.ledger.LastNotice(ctx)
	return a, err
}

func (a *asOf) load(ctx context.Context) (*scout, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sight
	cuts, err := a.g.ledger.CutsAfter(ctx, s.ws, a.seq)
	if err != nil || slices.Equal(cuts, a.cuts) {
		return a.before, err
	}
	then, err := a.g.entriesBefore(ctx, a.run, cuts)
	if err != nil {
		return nil, err
	}
	a.cuts, a.before = cuts, nil
	changes := slices.DeleteFunc(changesTo(then), func(c api.HeldChange) bool { return s.held.hidesFile(c.Path) })
	if len(changes) > 0 {
		before := &sight{ws: s.ws, eyes: s.eyes, dirs: map[string]grant.Visibility{}}
		before.overlayWith(changes)
		a.before = a.g.scout(before)
		a.before.filesOnly = a.filesOnly
	}
	return a.before, nil
}

// entriesBefore returns what was in each slot before the first of other runs' cuts that changed it. A run's own cuts
// are never hidden from it.
func (g *Gate) entriesBefore(ctx context.Context, run *Run, cuts []RecentCut) (map[slot]*api.Entry, error) {
	then, root := map[slot]*api.Entry{}, run.Claims.Workspace.Key("")
	for _, c := range cuts {
		if c.Run == run.ID && len(then) == 0 {
			continue
		}
		priors, err := g.priorsOf(ctx, c)
		if err != nil {
			return nil, err
		}
		for _, p := range priors {
			path, inside := strings.CutPrefix(c.Workspace.Key(p.Path), root)
			at := slot{Path: path, Dir: p.Slot().Dir}
			switch _, known := then[at]; {
			case c.Run == run.ID:
				delete(then, at)
			case !inside || known:
			case p.Before == nil:
				then[at] = nil
			default:
				then[at] = new(*p.Before)
				then[at].Path = path
			}
		}
	}
	return then, nil
}

// correct takes from entries what the cuts have written, and adds what they have replaced or removed at the paths that
// covered returns. It also returns the directories among those.
func (a *asOf) correct(ctx context.Context, before *scout, entries []api.Entry, covered []string) (_ []api.Entry, restored []string, _ error) {
	o, isDir := before.held, map[string]bool{}
	var err error
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool {
		if e.Type() != api.TypeDir {
			return o.hidesFile(e.Path)
		}
		isDir[e.Path] = true
		if err == nil && o.removesDir(e.Path) && !a.sight.held.hasDir(e.Path) { // others may have put files in it too
			var shown []string
			shown, err = before.shownAmong(ctx, []string{e.Path})
			isDir[e.Path] = len(shown) > 0
		}
		return !isDir[e.Path]
	})
	for _, path := range covered {
		if file, ok := o.entry(path, api.OpPut); ok && !isDir[path] {
			entries = append(entries, file)
		} else if o.hasDir(path) && !isDir[path] {
			dir, ok := o.entry(path, api.OpMkdir)
			if !ok {
				dir = api.Entry{Path: path, Attr: unknownDir(a.run)}
			}
			entries, restored = append(entries, dir), append(restored, path)
		}
		isDir[path] = true // so that it is added only once
	}
	return entries, restored, err
}

// correctListings returns the directories that it has put back.
func (a *asOf) correctListings(ctx context.Context, listings []api.Listing) (restored []string, _ error) {
	before, err := a.load(ctx)
	if before == nil || err != nil {
		return nil, err
	}
	for i, l := range listings {
		covered := slices.Clone(before.held.dirs[l.Dir])
		for _, file := range before.held.files[l.Dir] {
			covered = append(covered, file.Path)
		}
		entries, dirs, err := a.correct(ctx, before, l.Entries, covered)
		if err != nil {
			return nil, err
		}
		slices.SortFunc(entries, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
		listings[i].Entries, restored = entries, append(restored, dirs...)
	}
	return restored, nil
}

// correctStat corrects the entries that were found at paths.
func (a *asOf) correctStat(ctx context.Context, entries []api.Entry, paths []string) ([]api.Entry, error) {
	before, err := a.load(ctx)
	if before == nil || err != nil {
		return entries, err
	}
	entries, _, err = a.correct(ctx, before, entries, paths)
	return entries, err
}

// beingWritten reports whether another run has a cut under way that changes the file at path.
func (g *Gate) beingWritten(ctx context.Context, run *Run, path string) (bool, error) {
	cuts, err := g.ledger.CutsAfter(ctx, run.Claims.Workspace, Unended-1)
	key := run.Claims.Workspace.Key(path)
	for _, c := range cuts {
		priors, err := g.priorsOf(ctx, c)
		changed, inside := strings.CutPrefix(key, c.Workspace.Key(""))
		if err != nil || inside && slices.ContainsFunc(priors, func(p Prior) bool { return p.Path == changed }) {
			return true, err
		}
	}
	return false, err
}
