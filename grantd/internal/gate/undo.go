package gate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// reversal is the undoing of one effect.
type reversal struct {
	*Effect
	// now is what the workspace has in the effect's slot.
	now *index.Record
	// kept is the object that has the bytes to restore.
	kept    storage.Object
	outcome api.UndoOutcome
}

func (r *reversal) due() bool { return r.outcome == api.UndoRestored || r.outcome == api.UndoRemoved }

// Undo takes back what the run that req names has published, apart from its capture, as one cut of run. Unless
// req.Partial is set it changes nothing if any path has been changed since, or its earlier version is gone: a
// repository that lost one run's objects and kept a later run's references would be ruined. It can be repeated.
func (g *Gate) Undo(ctx context.Context, run *Run, req api.UndoRequest) ([]api.Undone, error) {
	if err := checkSelection(run, req.Selection); err != nil {
		return nil, err
	}
	ctx, unlock, err := g.writes.runs.lock(ctx, lockSet{req.Run: true, run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()
	reversals, err := g.chooseReversals(ctx, run, req.Selection)
	if err != nil {
		return nil, err
	}
	ctx, unlockKeys, err := g.lockAndPlan(ctx, run, reversals)
	if err != nil {
		return nil, err
	}
	defer unlockKeys()
	blocked := !req.Partial && slices.ContainsFunc(reversals, func(r *reversal) bool {
		return !r.Implicit() && (r.outcome == api.UndoChanged || r.outcome == api.UndoGone)
	})
	var due []*reversal
	var undone []api.Undone
	for _, r := range reversals {
		if r.due() {
			if due = append(due, r); blocked {
				r.outcome = api.UndoWaiting
			}
		}
		if !r.Implicit() {
			undone = append(undone, api.Undone{Effect: r.Effect.Effect, Outcome: r.outcome})
		}
	}
	if blocked || len(due) == 0 {
		return undone, nil
	}
	return undone, g.reverse(ctx, run, due)
}

// chooseReversals checks the caller's authority over each selected effect. Asking for all means all.
func (g *Gate) chooseReversals(ctx context.Context, run *Run, req api.Selection) ([]*reversal, error) {
	refuse := func(cause, hint string) error {
		return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot undo run %s: %s", req.Run, cause), Hint: hint}
	}
	if run.Claims.Mode != grant.Direct {
		return nil, refuse(fmt.Sprintf("grant %s is not in direct mode", run.Claims.ShortID()), "mint with --mode direct")
	}
	effects, err := g.effectsOf(ctx, req.Run)
	if err != nil {
		return nil, err
	}
	effects = slices.DeleteFunc(effects, func(e *Effect) bool { return e.Capture })
	if len(req.Paths) == 0 && slices.ContainsFunc(effects, func(e *Effect) bool { return !e.Implicit() && !readableBy(e.Slot(), run) }) {
		return nil, refuse("the caller's grant does not cover all its changes", "name the paths, or use a grant that reads and writes more")
	}
	effects, unmatched := named(run, effects, req.Paths)
	if len(unmatched) > 0 {
		return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has published no change at %q", req.Run, unmatched[0])}
	}
	var reversals []*reversal
	var accesses []access
	for _, e := range effects {
		if !e.Implicit() || run.Rules.Check(grant.Write, e.Path, false).Allowed && !run.Rules.Scratch(e.Path) {
			reversals, accesses = append(reversals, &reversal{Effect: e}), append(accesses, access{Action: grant.Write, Path: e.Path})
		}
	}
	return reversals, g.allow(ctx, run, accesses)
}

// lockAndPlan plans the reversals under the locks that their commit needs. A later chmod keeps a file's version, so no
// condition would catch one that came between the plan and the commit.
func (g *Gate) lockAndPlan(ctx context.Context, run *Run, reversals []*reversal) (context.Context, func(), error) {
	// The locks depend on the plan. The first guess is that nothing has changed since the run.
	for _, r := range reversals {
		if r.After != nil {
			r.now = &index.Record{Version: r.After.Version}
		}
	}
	names, err := g.locksOf(run, reversals)
	for err == nil {
		held, unlock, _, lockErr := g.lockKeys(ctx, run, "", names)
		if lockErr != nil {
			return nil, nil, lockErr
		}
		var needed lockSet
		needed, err = g.plan(held, run, reversals)
		if err == nil && names.covers(needed) {
			return held, unlock, nil
		}
		unlock()
		names = names.with(needed)
	}
	return nil, nil, err
}

// plan sets each reversal's outcome, and returns the locks for those that are due.
func (g *Gate) plan(ctx context.Context, run *Run, reversals []*reversal) (lockSet, error) {
	if err := g.planReversals(ctx, run.Claims.Workspace, reversals); err != nil {
		return nil, err
	}
	if err := g.findObstructed(ctx, run, dueAmong(reversals)); err != nil {
		return nil, err
	}
	return g.locksOf(run, dueAmong(reversals))
}

func dueAmong(reversals []*reversal) []*reversal {
	return slices.DeleteFunc(slices.Clone(reversals), func(r *reversal) bool { return !r.due() })
}

func (g *Gate) locksOf(run *Run, reversals []*reversal) (lockSet, error) {
	c, err := g.commitOf(run, reversals)
	if err != nil {
		return nil, err
	}
	return c.locks(), nil
}

// planReversals sets each reversal's outcome by what the workspace and history have now.
func (g *Gate) planReversals(ctx context.Context, ws grant.Workspace, reversals []*reversal) error {
	slots := make([]slot, len(reversals))
	for i, r := range reversals {
		slots[i] = r.Slot()
	}
	now, err := g.describeSlots(ctx, ws, slots)
	if err != nil {
		return err
	}
	for _, r := range reversals {
		r.now = now[r.Slot()]
		r.outcome = r.judge()
	}
	return g.findRestored(ctx, ws, reversals)
}

// findRestored finds the objects that have the bytes to restore.
func (g *Gate) findRestored(ctx context.Context, ws grant.Workspace, reversals []*reversal) error {
	var restored []*reversal
	var versions []api.Source
	for _, r := range reversals {
		if r.outcome == api.UndoRestored && !r.IsDir() {
			restored, versions = append(restored, r), append(versions, api.Source{Path: r.Path, Version: r.Before.Version})
		}
	}
	kept, err := g.describeKept(ctx, ws, versions)
	if err != nil {
		return err
	}
	return inParallel(ctx, restored, func(ctx context.Context, r *reversal) (err error) {
		r.kept = kept[api.Source{Path: r.Path, Version: r.Before.Version}].object
		if r.now != nil && r.now.Version == r.Before.Version {
			r.kept, err = g.store.Head(ctx, ws.Bucket, ws.Key(r.Path))
		}
		if r.kept.Key == "" && r.Before.Target == "" {
			r.outcome = api.UndoGone
		}
		return ignore(err, storage.ErrNotFound)
	})
}

// findObstructed takes for changed what cannot come back because a later file stands where it needs a directory, or the
// reverse. It asks a commit that is never carried out.
func (g *Gate) findObstructed(ctx context.Context, run *Run, due []*reversal) error {
	c, err := g.commitOf(run, due)
	if err != nil || !slices.ContainsFunc(due, func(r *reversal) bool { return r.now == nil }) {
		return err
	}
	c.strict = false
	for i, s := range c.steps {
		s.Empty = s.Op == api.OpMkdir && due[i].now == nil // so that it counts as a creation
	}
	found, err := c.lookUp(ctx)
	if err == nil {
		err = c.judgeShape(ctx, found)
	}
	for i, s := range c.steps {
		if s.reason != "" {
			due[i].outcome = api.UndoChanged
		}
	}
	return err
}

// describeSlots returns what the workspace has in slots. A directory without a record has no attributes.
func (g *Gate) describeSlots(ctx context.Context, ws grant.Workspace, slots []slot) (map[slot]*index.Record, error) {
	keys := make([]string, len(slots))
	for i, s := range slots {
		if keys[i] = ws.Key(s.Path); s.Dir {
			keys[i] += "/"
		}
	}
	found, err := g.survey(ctx, ws.Bucket, keys)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	var files []storage.Object
	var dirs []string
	for i, s := range slots {
		if o, ok := found[keys[i]]; ok && s.Dir {
			dirs = append(dirs, s.Path)
		} else if ok {
			files = append(files, o)
		}
	}
	snapshot, err := g.index.Open(ctx, ws)
	if err != nil {
		return nil, err
	}
	records, err := snapshot.Describe(ctx, files)
	if err != nil {
		return nil, err
	}
	described := map[slot]*index.Record{}
	for _, r := range records {
		described[slot{Path: r.Path}] = &r
	}
	dirRecords, err := snapshot.Dirs(ctx, dirs)
	for _, dir := range dirs {
		described[slot{Path: dir, Dir: true}] = new(dirRecords[dir])
	}
	return described, err
}

func (r *reversal) judge() api.UndoOutcome {
	switch {
	case r.isNow(r.Before, r.BeforeSHA256):
		return api.UndoAlready
	case !r.isNow(r.After, r.SHA256) && !r.keptMode():
		return api.UndoChanged
	case r.Before == nil:
		return api.UndoRemoved
	}
	return api.UndoRestored
}

// isNow reports whether the workspace has that side of the effect. A later chmod or touch is a change too. The digest
// knows a file that the undo of a later run has put back under a new version.
func (r *reversal) isNow(side *api.Entry, sha256 string) bool {
	if side == nil || r.now == nil {
		return side == nil && r.now == nil
	}
	sameBytes := r.IsDir() || r.now.Version == side.Version || sha256 != "" && r.now.SHA256 == sha256
	return sameBytes && r.now.Mode == side.Mode && r.now.Mtime == side.Mtime
}

// keptMode reports whether all that has happened to a directory since is that entries came or went, so that its mode can
// be put back. One that the run made stays as it is once another run has used it.
func (r *reversal) keptMode() bool {
	return r.IsDir() && r.now != nil && (r.now.Mode == 0 || r.Before != nil && r.After != nil && r.now.Mode == r.After.Mode)
}

// change returns the change that carries the reversal out.
func (r *reversal) change() api.Change {
	c := api.Change{Op: api.OpDelete, Path: r.Path}
	if r.now != nil {
		c.Base = r.now.Version
	}
	switch before := r.Before; {
	case before == nil && r.IsDir():
		c.Op = api.OpRmdir
	case before == nil:
	case r.IsDir():
		c.Op, c.Attr, c.Empty = api.OpMkdir, before.Attr, before.Version != ""
		if r.now != nil && r.now.Mode != 0 && !r.isNow(r.After, "") {
			c.Attr.Mtime, c.Attr.Ctime = r.now.Mtime, r.now.Ctime
		}
	default:
		c = putFrom(*before, c.Base)
	}
	return c
}

// putFrom returns the change that puts a stored version, whole, over base.
func putFrom(e api.Entry, base string) api.Change {
	c := api.Change{Op: api.OpPut, Path: e.Path, Base: base, Attr: e.Attr, Target: e.Target}
	if e.Target == "" {
		c.Content = []api.Piece{{Size: e.Size, From: &api.Source{Path: e.Path, Version: e.Version}}}
	}
	return c
}

func (g *Gate) commitOf(run *Run, reversals []*reversal) (*commit, error) {
	cut := &api.Cut{ID: api.NewID()}
	for _, r := range reversals {
		cut.Changes = append(cut.Changes, r.change())
	}
	c, err := g.newCommit(run, cut, strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	for i, r := range reversals {
		s := c.steps[i]
		s.restores, s.known, s.origin.SHA256 = r.kept, r.now, r.BeforeSHA256
		s.restores.ContentType = cmp.Or(r.BeforeType, r.kept.ContentType)
	}
	return c, nil
}

// reverse commits the reversals. The caller has locked the run and the keys.
func (g *Gate) reverse(ctx context.Context, run *Run, reversals []*reversal) error {
	c, err := g.commitOf(run, reversals)
	if err != nil {
		return err
	}
	c.insist("repeat the undo to see what has changed, or name the other paths")
	if err := c.authorize(ctx, false); err != nil {
		return err
	}
	return c.carryOut(ctx)
}
