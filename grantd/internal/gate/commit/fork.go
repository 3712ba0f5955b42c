package commit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A cut in a fork goes through the same phases as one in the workspace, with two differences. Its conditions are checked
// against the fork's files. And its content is stored as held content is, so that nothing shows until the ledger has the
// cut's effects: it needs no history, no index and no rollback.

// toBucket reports whether the cut is being published to the workspace itself.
func (c *cut) toBucket() bool { return !c.Run.InFork() && !c.isHeld() }

// toFork reports whether a change is going into the run's fork.
func (c *cut) toFork(ch *change) bool { return c.Run.InFork() && ch.toPublish() && !c.isHeld() }

// lookUpInFork is lookUp for a run in a fork.
func (in inspector) lookUpInFork(ctx context.Context) (inspection, error) {
	slots := map[ledger.Slot]bool{}
	var keys []string
	for _, ch := range in.changes {
		slots[ch.slot()] = true
		if ch.creates() {
			slots[ledger.Slot{Path: ch.Path, Dir: true}] = true
			for dir := range ch.dirs() {
				slots[ledger.Slot{Path: dir}] = true
			}
		}
		for _, src := range append(ch.sources(), api.Source{Path: ch.Path, Version: ch.Base}) {
			if src.Version != "" && !held.IsVersion(src.Version) && ch.Op == api.OpPut {
				keys = append(keys, in.ws.Key(src.Path))
			}
		}
	}
	var found inspection
	var lookUps errgroup.Group
	lookUps.Go(func() (err error) {
		found.inFork, err = in.View.Current(ctx, in.Run, slices.Collect(maps.Keys(slots)))
		return err
	})
	lookUps.Go(func() (err error) {
		found.listed, err = in.Objects.Find(ctx, in.ws.Bucket, keys)
		return err
	})
	if err := lookUps.Wait(); err != nil {
		return inspection{}, err
	}
	for _, ch := range in.changes {
		f := &finding{change: ch, expect: ch.Base, inFork: found.inFork[ch.slot()]}
		if r := f.inFork; r != nil {
			f.dirExists = ch.isDir()
			f.found = storage.Object{ETag: r.Version, Size: r.Size, Modified: time.Unix(0, cmp.Or(r.Ctime, r.Mtime))}
			// A put takes its encryption and other properties from the object that it replaces, wherever that is now.
			if live := found.listed[ch.key]; live.ETag == r.Version && !ch.isDir() {
				f.found = live
			} else if ch.inheritsHeader() && !held.IsVersion(r.Version) {
				f.found.Key, f.found.ETag = history.Key(in.ws, ch.Path, r.Version), r.Version
			}
		}
		found.findings = append(found.findings, f)
	}
	return found, in.markWritten(ctx, where(found.findings, (*finding).exists))
}

// obstructedInFork is obstructed for a run in a fork.
func (in inspector) obstructedInFork(ctx context.Context, findings []*finding, now fork.Records) (blocked []*change, _ error) {
	leaving := map[ledger.Slot]bool{}
	for _, f := range findings {
		leaving[f.slot()] = f.isRemoval() && f.toPublish() && in.sees(f)
	}
	stays := func(at ledger.Slot) bool { return !leaving[at] }
	for _, f := range where(findings, func(f *finding) bool { return f.toPublish() && f.creates() }) {
		inTheWay := false
		if f.Op == api.OpPut && !f.exists() && now[ledger.Slot{Path: f.Path, Dir: true}] != nil {
			below, err := in.View.Subtree(ctx, in.Run, f.Path)
			if err != nil {
				return nil, err
			}
			inTheWay = slices.ContainsFunc(below, stays)
		}
		for dir := range f.dirs() {
			file := ledger.Slot{Path: dir}
			inTheWay = inTheWay || now[file] != nil && stays(file)
		}
		if inTheWay {
			blocked = append(blocked, f.change)
		}
	}
	return blocked, nil
}

// writeToFork stores the steps' content. They are in the fork once the attempt is recorded.
func (w writer) writeToFork(ctx context.Context) error {
	gitignore, err := w.ignoreCapturesInFork(ctx)
	if err != nil {
		return err
	}
	for _, s := range w.steps {
		if s.needsContent() {
			w.holdContent(s)
		} else {
			w.transfer.Check(w.body.Skip(s.inlineSize()))
		}
	}
	if err := w.transfer.Wait(); err != nil {
		return err
	}
	if _, err := w.checkStanding(ctx); err != nil {
		return err
	}
	if w.isHeld() {
		return ErrResend
	}
	if err := w.logHeld(ctx, where(w.steps, func(s *step) bool { return s.Hold != "" })); err != nil {
		return err
	}
	for _, s := range where(w.steps, (*step).undecided) {
		if s.isDir() && s.inFork != nil {
			s.before.Record = new(*s.inFork)
			s.before.Path = s.Path
			if s.before.Mode == 0 {
				s.before.Attr = w.Run.DefaultDirAttr()
			}
		}
		if s.Op == api.OpMkdir && s.Empty { // a version marks a directory that exists without files
			s.heldContent.Version = w.heldVersion(s)
		}
		s.result = api.Result{Outcome: api.Published, Version: s.heldContent.Version, SHA256: s.heldContent.SHA256}
		s.forked = true
	}
	w.ownEffects = gitignore
	return nil
}

// ignoreCapturesInFork is ignoreCaptures for a run in a fork. It returns the effect, if there is one.
func (w writer) ignoreCapturesInFork(ctx context.Context) ([]ledger.Effect, error) {
	i := slices.IndexFunc(w.changes, func(ch *change) bool { return ch.isCapture() && ch.Hold == "" })
	if i < 0 {
		return nil, nil
	}
	at := ledger.Slot{Path: w.changes[i].gitignore()}
	now, err := w.View.Current(ctx, w.Run, []ledger.Slot{at})
	if err != nil || now[at] != nil {
		return nil, err
	}
	file := &api.Entry{
		Path: at.Path, Version: held.ForkVersion(w.Run.Fork.ID(), ""), Size: int64(len(ignoreAll)),
		Attr: api.Attr{Mode: api.TypeFile | 0o644, Mtime: time.Now().UnixNano()},
	}
	_, err = w.Objects.Put(ctx, w.ws.Bucket, held.Key(w.ws, "", at.Path, file.Version), []byte(ignoreAll), storage.Header{}, storage.Condition{})
	return []ledger.Effect{{Effect: api.Effect{Path: at.Path, After: file, Capture: true, InFork: true}}}, err
}
