package transfer

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/grant"
)

// lockPatience outlasts the `git status` that an editor runs when files change.
const lockPatience = 2 * time.Second

// samplePaths stand for all the data of a repository, since a listing does not show what a grant hides.
var samplePaths = []string{"HEAD", "index", "packed-refs", "refs/heads/main", "objects/00/00", "objects/pack/pack-0.pack", "objects/pack/pack-0.idx"}

// obstacle says why an export cannot bring a repository's data, or "".
func (x *exporter) obstacle(r *reconcile.Repository) string {
	if x.local.IsLinked(r.Path) {
		return "the repository is kept outside this folder: export to a new folder, and `git pull` from there"
	}
	for _, name := range samplePaths {
		if !x.session.rules.Check(grant.Read, x.full(path.Join(r.Path, name)), false).Allowed {
			return "the grant shows only a part of this repository"
		}
	}
	return ""
}

// updateRepositories installs the refs and the index of each repository whose objects have all arrived. Until then, git
// finds what it did before.
func (x *exporter) updateRepositories(ctx context.Context, files []*incomingFile) error {
	waiting := map[*reconcile.Pair]*incomingFile{}
	for _, f := range files {
		if f.pair.IsUpdate() {
			waiting[f.pair] = f
		}
	}
	for _, r := range x.plan.Repositories {
		if !r.Travels {
			continue
		}
		err := x.updateRepository(ctx, r, waiting)
		if err == nil {
			continue
		}
		x.omit(failed(x.full(r.Path), err))
		for _, p := range r.Pairs {
			if p.Part.IsData() && p.Action == reconcile.Delete {
				p.Action = reconcile.None
			}
		}
	}
	return context.Cause(ctx)
}

func (x *exporter) updateRepository(ctx context.Context, r *reconcile.Repository, waiting map[*reconcile.Pair]*incomingFile) error {
	if x.damaged[r] {
		return errors.New("a repository is copied whole or not at all, and a part of this one has not arrived")
	}
	updates := r.Updates()
	if len(updates) == 0 {
		return nil
	}
	if slices.ContainsFunc(r.Pairs, func(p *reconcile.Pair) bool { return p.Part == gitdir.Ref && p.Local.IsFile() }) {
		unlock, err := x.lockIndex(ctx, r)
		if err != nil {
			return err
		}
		defer unlock()
		if err := x.checkIdle(ctx, r); err != nil {
			return err
		}
	}
	for _, p := range updates {
		if p.Action == reconcile.Delete {
			x.remove(p)
		} else if err := x.install(waiting[p]); err != nil {
			x.fail(p, err)
		}
		if x.damaged[r] {
			return errors.New("only some of its refs are up to date: export again")
		}
	}
	return nil
}

// lockIndex takes the lock that git holds while it commits, merges or checks out.
func (x *exporter) lockIndex(ctx context.Context, r *reconcile.Repository) (unlock func(), err error) {
	name := path.Join(r.Path, "index.lock")
	lock, err := backoff.Retry(ctx, func() (*os.File, error) {
		f, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, backoff.Permanent(err)
		}
		return f, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(lockPatience/40)), backoff.WithMaxElapsedTime(lockPatience))
	if errors.Is(err, fs.ErrExist) {
		return nil, errors.New("git is at work on it, or has crashed and left index.lock there")
	} else if err != nil {
		return nil, err
	}
	return func() {
		if err := errors.Join(lock.Close(), x.root.Remove(name)); err != nil {
			x.omit(failed(x.full(name), err))
		}
	}, nil
}

// checkIdle fails if git has done more to the repository since the scan than to refresh its index.
func (x *exporter) checkIdle(ctx context.Context, r *reconcile.Repository) error {
	differing, now, err := x.rescan(ctx, r)
	if err != nil {
		return err
	}
	for _, p := range differing {
		if p.Part == gitdir.Object {
			continue
		}
		if p.Part != gitdir.Index || !p.Local.IsFile() {
			return errEdited
		}
		staged := p.Local.Digest
		if p.Base != nil {
			staged = cmp.Or(staged, p.Base.Digest)
		}
		index := byPath(now.Entries)[p.Path]
		if staged == "" || localDigest(now, p, index) != staged {
			return errEdited
		}
		p.Local.Entry = &index
	}
	return nil
}
