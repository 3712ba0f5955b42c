package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Import carries what has changed in a local directory since the last transfer into the workspace, as one cut. If that
// would lose something there, the tally comes with ErrConflict. If some of it did not reach the workspace, the tally comes
// with ErrUnpublished.
func (s *Session) Import(ctx context.Context, dir *os.Root, o Options) (Tally, error) {
	c, err := s.newPairing(dir, o)
	if err != nil {
		return Tally{}, err
	}
	defer c.memory.close()
	in := importer{c}
	if err := in.compare(ctx); err != nil {
		return Tally{}, err
	}
	err = c.decide(in.permit)
	if err == nil {
		err = in.send(ctx)
	}
	tally := c.finish(err)
	if err == nil && tally.Missing() > 0 {
		err = fmt.Errorf("some of %s was %w", dir.Name(), ErrUnpublished)
	}
	return tally, err
}

type importer struct{ *pairing }

// compare reads both sides and the baseline, and makes the plan.
func (in importer) compare(ctx context.Context) error {
	var tree Tree
	var top api.Entry
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(in.memory.load)
	group.Go(func() (err error) {
		tree, err = in.session.List(groupCtx, in.Prefix, true)
		return err
	})
	group.Go(func() (err error) {
		top, err = in.session.statForWrite(groupCtx, in.Prefix)
		return err
	})
	group.Go(func() (err error) {
		in.local, err = localtree.Scan(groupCtx, in.root, localtree.Options{
			Exclude: in.passesOver, GitIgnore: !in.IncludeIgnored,
			Check: func(name string) error { return in.session.claims.Workspace.CheckPath(in.full(name)) },
		})
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if top.Path != "" && !isDir(top) {
		return invalid("cannot import into %s: it is not a directory", shown(in.Prefix))
	}
	for _, skipped := range in.local.Skipped {
		if skipped.Err != nil {
			omitted := failed(in.full(skipped.Path), skipped.Err)
			omitted.Expected = skipped.Cause == localtree.Unstorable
			in.omit(omitted)
		}
	}
	if err := in.join(ctx, reconcile.Import, tree); err != nil {
		return err
	}
	for _, r := range in.plan.Repositories {
		if p := in.plan.Find(path.Join(r.Path, "objects/info/alternates")); p != nil && p.Local.IsFile() && p.Local.Entry.Size > 0 {
			r.Obstacle = "it borrows objects from another repository: run `git repack -a -d`, and delete objects/info/alternates"
		}
	}
	return nil
}

func (in importer) omit(o Omission) reconcile.Verdict {
	in.tally.Omitted = append(in.tally.Omitted, o)
	return reconcile.Refused
}

// permit checks an action against the grant, since one refused change would fail the whole cut.
func (in importer) permit(p *reconcile.Pair) reconcile.Verdict {
	name, rules := in.full(p.Path), in.session.rules
	var needs []grant.Action
	switch {
	case rules.Scratch(name):
		return in.omit(Omission{Path: name, Reason: "the grant makes it scratch", Expected: true})
	case p.Action == reconcile.Delete, p.Replaces(), p.Remote.Unknown && p.Repository != nil:
		needs = append(needs, grant.Change)
	case p.Local.IsDir():
		return reconcile.Allowed // its files may be written even if it may not
	}
	if p.Action == reconcile.Copy && p.Local.Entry.Type() == api.TypeSymlink {
		needs = append(needs, grant.Symlink)
	} else if p.Action == reconcile.Copy {
		needs = append(needs, grant.Write)
	}
	for _, action := range needs {
		if d := rules.Check(action, name, false); !d.Allowed {
			return in.omit(refusal(action, name, d))
		}
	}
	if p.Action == reconcile.Delete && p.Remote.Unknown {
		return in.omit(Omission{Path: name, Reason: "it cannot be deleted, because the workspace does not show it"})
	}
	return reconcile.Allowed
}

// changes returns the plan as a cut.
func (in importer) changes() []api.Change {
	var created, replaced, dirs, removed []api.Change
	hasChildren := map[*reconcile.Pair]bool{}
	for _, p := range in.plan.Pairs {
		hasChildren[p.Parent] = hasChildren[p.Parent] || p.Local.Entry != nil
	}
	for _, p := range in.plan.Pairs {
		copied, gone := p.Action == reconcile.Copy, p.Action == reconcile.Delete || p.Replaces()
		if !copied && !gone && !p.Altered {
			continue
		}
		name, local, stored := in.full(p.Path), p.Local.Entry, p.Remote.Entry
		switch {
		case gone && p.Remote.IsDir():
			removed = append(removed, api.Change{Op: api.OpRmdir, Path: name})
		case gone:
			removed = append(removed, api.Change{Op: api.OpDelete, Path: name, Base: stored.Version})
		}
		switch {
		case copied && p.Local.IsFile():
			put := api.Change{Op: api.OpPut, Path: name, Attr: local.Attr, Content: inline(local.Size), Target: local.Target}
			if stored == nil || gone {
				created = append(created, put)
			} else {
				put.Base = stored.Version
				replaced = append(replaced, put)
			}
		case p.Local.IsDir() && (copied || !p.Filled): // a directory that has lost its last file needs a marker
			if d := in.session.rules.Check(grant.Write, name, false); d.Allowed {
				dirs = append(dirs, api.Change{Op: api.OpMkdir, Path: name, Attr: local.Attr, Empty: !p.Filled})
			} else if stored == nil && !hasChildren[p] {
				in.omit(refusal(grant.Write, name, d))
			}
		}
	}
	slices.Reverse(removed)
	return slices.Concat(created, replaced, dirs, removed)
}

// send carries out the plan.
func (in importer) send(ctx context.Context) error {
	if err := in.checkIgnored(); err != nil {
		return err
	}
	if err := in.checkRepositories(ctx); err != nil {
		return err
	}
	changes := in.changes()
	in.tally.sort()
	if err := in.session.record(ctx, in.tally.Omitted...); err != nil {
		return err
	}
	in.noteIgnored() // after the log has the others, since it need not have these names
	written, err := in.session.commit(ctx, changes, in.Progress, func(c api.Change, w io.Writer, buf []byte) error {
		err := sendLocal(in.local, below(in.Prefix, c.Path), api.Entry{Size: c.Size(), Attr: c.Attr}, w, buf)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrChanged
		}
		return err
	})
	for i, c := range changes {
		var result api.Result
		if i < len(written) {
			result = written[i].Result
		}
		in.count(c, result)
	}
	return err
}

// checkRepositories fails if git has changed a repository during the scan, which may then have seen a ref and not its
// objects. What changes later is noticed as it is sent.
func (in importer) checkRepositories(ctx context.Context) error {
	for _, r := range in.plan.Repositories {
		if !r.Travels {
			continue
		}
		differing, _, err := in.rescan(ctx, r)
		if err != nil {
			return err
		}
		if len(differing) > 0 {
			return fmt.Errorf("cannot send %s: %w", shown(in.full(r.Path)), ErrChanged)
		}
	}
	return nil
}

// count takes the result of a change into the tally and the records. It has no outcome if grantd's answer is missing.
func (in importer) count(c api.Change, result api.Result) {
	p := in.plan.Find(below(in.Prefix, c.Path))
	stored := result.Outcome == api.Published
	if result.Outcome != "" && (c.Op == api.OpPut || c.Op == api.OpDelete) {
		if c.Op == api.OpPut {
			in.tally.Files++
			in.tally.Bytes += c.Size()
		} else {
			in.tally.Deleted = append(in.tally.Deleted, c.Path)
		}
		if !stored {
			in.tally.Held++
		}
	}
	digest := result.SHA256
	if p.Part == gitdir.Index {
		digest = p.Local.Digest
	}
	switch removal := c.Op == api.OpDelete || c.Op == api.OpRmdir; {
	case stored && !removal:
		p.Record(p.Local.Entry, &api.Entry{Version: result.Version, Size: c.Size(), Attr: c.Attr, Target: c.Target}, digest)
	case stored && p.Action == reconcile.Delete:
		p.Base = nil
	case c.Op == api.OpPut:
		in.memory.noteSent(p, digest)
	}
}
