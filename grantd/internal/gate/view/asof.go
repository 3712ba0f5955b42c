package view

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// asOf takes out of one call's answers the cuts of other runs that had not ended at a notice. It asks the ledger after the
// store has answered, and so knows of every cut that the answer can show. It is safe for concurrent use.
type asOf struct {
	viewer *Viewer
	run    *access.Run
	now    *scanner
	seq    int64

	mu   sync.Mutex
	cuts []ledger.RecentCut
	// before has as its overlay what was there before those cuts. It is nil if they change nothing that the run sees.
	before *scanner
}

func (v *Viewer) newAsOf(ctx context.Context, run *access.Run, now *scanner) (_ *asOf, err error) {
	a := &asOf{viewer: v, run: run, now: now}
	if now.asOf != nil {
		a.seq = min(*now.asOf, ledger.Unended-1)
	} else {
		a.seq, err = v.Ledger.LastNotice(ctx)
	}
	return a, err
}

// load returns before, brought up to date.
func (a *asOf) load(ctx context.Context) (*scanner, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	cuts, err := a.viewer.Ledger.CutsAfter(ctx, a.now.ws, a.seq)
	if err != nil || slices.Equal(cuts, a.cuts) {
		return a.before, err
	}
	then, err := a.viewer.entriesBefore(ctx, a.run, cuts)
	if err != nil {
		return nil, err
	}
	a.cuts, a.before = cuts, nil
	changes := slices.DeleteFunc(changesTo(then), func(c api.HeldChange) bool { return a.now.overlay.hidesFile(c.Path) })
	if len(changes) > 0 {
		a.before = a.viewer.newScanner(newFilter(a.run, a.now.rights, changes), a.now.filesOnly)
	}
	return a.before, nil
}

// entriesBefore returns what was in each slot before the first of other runs' cuts that changed it. A run's own cuts are
// never hidden from it.
func (v *Viewer) entriesBefore(ctx context.Context, run *access.Run, cuts []ledger.RecentCut) (contents, error) {
	then, root := contents{}, run.Claims.Workspace.Key("")
	for _, recent := range cuts {
		own := recent.Run == run.ID
		if own && len(then) == 0 {
			continue
		}
		cut, err := v.History.LoadCut(ctx, recent)
		if err != nil {
			return nil, err
		}
		for _, p := range cut.Priors {
			path, inside := strings.CutPrefix(cut.Workspace.Key(p.Path), root)
			at := ledger.SlotOf(p.Op, path)
			switch _, known := then[at]; {
			case own:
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

// correct takes from entries what the cuts have written, and adds what they have replaced or removed at the paths in
// covered. It also returns the directories that it has put back.
func (a *asOf) correct(ctx context.Context, before *scanner, entries []api.Entry, covered []string) (_ []api.Entry, restored []string, err error) {
	o, taken := before.overlay, map[string]bool{}
	entries = slices.DeleteFunc(entries, func(e api.Entry) bool {
		if e.Type() != api.TypeDir {
			return o.hidesFile(e.Path)
		}
		taken[e.Path] = true
		// A directory that one of the cuts made stays if others have put files in it too.
		if err == nil && o.removesDir(e.Path) && !a.now.overlay.hasDir(e.Path) {
			var shown []string
			shown, err = before.shownAmong(ctx, []string{e.Path})
			taken[e.Path] = len(shown) > 0
		}
		return !taken[e.Path]
	})
	for _, path := range covered {
		if taken[path] {
			continue
		}
		taken[path] = true
		if file, ok := o.entry(path, api.OpPut); ok {
			entries = append(entries, file)
		} else if o.hasDir(path) {
			dir, ok := o.entry(path, api.OpMkdir)
			if !ok {
				dir = api.Entry{Path: path, Attr: a.run.DefaultDirAttr()}
			}
			entries = append(entries, dir)
			restored = append(restored, path)
		}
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
		covered := slices.Clone(before.overlay.dirs[l.Dir])
		for _, file := range before.overlay.files[l.Dir] {
			covered = append(covered, file.Path)
		}
		entries, dirs, err := a.correct(ctx, before, l.Entries, covered)
		if err != nil {
			return nil, err
		}
		sortByPath(entries)
		listings[i].Entries = entries
		restored = append(restored, dirs...)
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

// beingWritten reports whether a cut is under way that changes the file at path.
func (v *Viewer) beingWritten(ctx context.Context, run *access.Run, path string) (bool, error) {
	cuts, err := v.History.UnendedCuts(ctx, run.Claims.Workspace)
	key := run.Claims.Workspace.Key(path)
	return slices.ContainsFunc(cuts, func(c *history.Cut) bool {
		changed, inside := strings.CutPrefix(key, c.Workspace.Key(""))
		return inside && slices.ContainsFunc(c.Priors, func(p ledger.Prior) bool { return p.Path == changed })
	}), err
}
