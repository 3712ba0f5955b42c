package transfer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/autorun"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
)

const incompleteSuffix = ".incomplete"

// ErrIncomplete marks an export that left out something that the grant shows.
var ErrIncomplete = errors.New("the export is incomplete")

// Export carries what has changed in the workspace since the last transfer, as far as the grant shows it, into a local
// directory, which it makes if need be. If that would lose something there, the tally comes with ErrConflict. It replaces
// each file in one step, never writes through a link, and sets no setuid, setgid or sticky bit. It leaves out what git or
// a similar tool would run by itself.
func (s *Session) Export(ctx context.Context, dir string, o Options) (Tally, error) {
	tree, err := s.ListDir(ctx, o.Prefix, true)
	if err != nil {
		return Tally{}, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return Tally{}, fmt.Errorf("cannot export to %s: %s", dir, failed(dir, err).Reason)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Tally{}, fmt.Errorf("cannot export to %s: %s", dir, failed(dir, err).Reason)
	}
	defer root.Close()
	c, err := s.newPairing(root, o)
	if err != nil {
		return Tally{}, err
	}
	defer c.memory.close()
	x := &exporter{pairing: c, meter: newMeter(o.Progress), unread: map[string]error{}, damaged: map[*reconcile.Repository]bool{}}
	if err := x.compare(ctx, tree); err != nil {
		return Tally{}, err
	}
	err = c.decide(func(p *reconcile.Pair) reconcile.Verdict { return x.permit(ctx, p) })
	if err == nil {
		err = x.write(ctx)
	}
	tally := c.finish(err)
	if err == nil && tally.Missing() > 0 {
		err = ErrIncomplete
	}
	return tally, err
}

type exporter struct {
	*pairing
	guard *autorun.Guard
	// unread says why local paths could not be examined.
	unread map[string]error
	meter  *meter

	// mu guards the tally and damaged during the download.
	mu sync.Mutex
	// damaged has the repositories of which a part has not arrived.
	damaged map[*reconcile.Repository]bool
}

func (x *exporter) omit(o Omission) reconcile.Verdict {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tally.Omitted = append(x.tally.Omitted, o)
	return reconcile.Refused
}

// compare reads the baseline and as much of the folder as either knows of, and makes the plan.
func (x *exporter) compare(ctx context.Context, tree Tree) error {
	var group errgroup.Group
	group.Go(func() error { return x.readView(ctx) })
	if err := errors.Join(x.memory.load(), group.Wait()); err != nil {
		return err
	}
	dirs := map[string]bool{}
	for _, e := range tree.Entries {
		name := below(x.Prefix, e.Path)
		if isDir(e) {
			dirs[name] = true
		} else if e.Incomplete && !x.passesOver(name) {
			x.omit(Omission{Path: e.Path, Reason: "some of its bytes were lost; what is left is under its name with " + incompleteSuffix})
			x.memory.held[name+incompleteSuffix] = true
		}
	}
	for _, r := range x.memory.stored.Records {
		dirs[parent(r.Path)] = true
		if r.Local.Mode&api.TypeMask == api.TypeDir {
			dirs[r.Path] = true
		}
	}
	for _, odd := range tree.Odd {
		if !x.excludes(below(x.Prefix, odd.Key)) {
			x.omit(Omission{Path: odd.Key, Reason: odd.Reason})
		}
	}
	var err error
	x.local, err = localtree.Scan(ctx, x.root, localtree.Options{Exclude: x.passesOver, Enter: func(dir string) bool { return dirs[dir] }})
	if err != nil {
		return fmt.Errorf("cannot export to %s: %w", x.root.Name(), err)
	}
	for _, skipped := range x.local.Skipped {
		x.unread[skipped.Path] = skipped.Err
		if isTemporaryOf(skipped.Path, x.memory.stored.Key) {
			_ = x.root.Remove(skipped.Path) // an export that was killed left it, and the next tries again
		}
	}
	if err := x.join(ctx, reconcile.Export, tree); err != nil {
		return err
	}
	for _, r := range x.plan.Repositories {
		r.Obstacle = x.obstacle(r)
	}
	x.guard, err = x.newGuard(ctx)
	if err != nil {
		return fmt.Errorf("cannot export to %s: %w", x.root.Name(), err)
	}
	return nil
}

// readView notes what the viewed run, if there is one, holds and has deleted.
func (x *exporter) readView(ctx context.Context) error {
	if x.session.view == "" {
		return nil
	}
	var paths []string
	if x.Prefix != "" {
		paths = []string{x.Prefix}
	}
	differences, err := x.session.Differences(ctx, x.session.view, paths)
	x.deletedInView = map[string]bool{}
	for _, d := range differences {
		name := below(x.Prefix, d.Path)
		x.deletedInView[name] = d.After == nil
		if d.Held != "" {
			x.memory.held[name] = true
		}
	}
	return err
}

// write carries out the plan. What a rename leaves behind is deleted last, so that an export that ends early leaves both
// names and not neither.
func (x *exporter) write(ctx context.Context) error {
	x.doubtIgnored()
	x.prepare()
	var files []*incomingFile
	keyID := x.memory.stored.Key.ID()
	for _, p := range x.plan.Pairs {
		if p.Action == reconcile.Copy && p.Remote.IsFile() {
			files = append(files, newIncomingFile(x.root, p, keyID))
		}
	}
	err := x.download(ctx, files)
	if err == nil {
		err = x.updateRepositories(ctx, files)
	}
	for _, f := range files {
		f.discard()
	}
	for _, p := range slices.Backward(x.plan.Pairs) {
		if err == nil && p.Action == reconcile.Delete {
			x.remove(p)
		}
	}
	// Times and modes are set last and children first: filling a directory changes its time, and its mode may deny access.
	for _, p := range slices.Backward(x.plan.Pairs) {
		if err := x.setDirAttr(p); err != nil {
			x.omit(failed(x.full(p.Path), err))
		}
	}
	return err
}

// ownerAccess is what it takes to change a directory's entries.
const ownerAccess = 0o700

// prepare makes the directories writable, deletes what is in the way, and makes the new directories.
func (x *exporter) prepare() {
	inTheWay := map[*reconcile.Pair]bool{}
	for _, p := range x.plan.Pairs {
		if p.Replaces() || inTheWay[p.Parent] && p.Action == reconcile.Delete {
			inTheWay[p] = true
		}
		if isLocked(p) {
			_ = x.root.Chmod(p.Path, p.Local.Entry.Perm()|ownerAccess) // what then cannot be written is reported
		}
	}
	for _, p := range slices.Backward(x.plan.Pairs) {
		if inTheWay[p] {
			x.remove(p)
		}
	}
	for _, p := range x.plan.Pairs {
		switch dir := p.Parent; {
		case p.Action != reconcile.Copy:
		case dir != nil && dir.Action != reconcile.Copy && !dir.Local.IsDir():
			x.fail(p, nil) // the directory has been reported
		case p.Remote.IsDir() && !p.Local.IsDir():
			if err := x.root.Mkdir(p.Path, p.Remote.Entry.Perm()|ownerAccess); err != nil {
				x.fail(p, err)
			}
		}
	}
}

func isLocked(p *reconcile.Pair) bool {
	return p.Altered && p.Local.IsDir() && p.Local.Entry.Perm()&ownerAccess != ownerAccess
}

// fail gives up a pair's action. It reports err unless that is nil.
func (x *exporter) fail(p *reconcile.Pair, err error) {
	if err != nil {
		x.omit(failed(x.full(p.Path), err))
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	p.Action = reconcile.None
	if p.Part.IsEssential() {
		x.damaged[p.Repository] = true
	}
}

// remove deletes what the folder has at a path, unless it has changed since the scan.
func (x *exporter) remove(p *reconcile.Pair) {
	err := removeUntouched(x.root, p.Local.Entry)
	if errors.Is(err, syscall.ENOTEMPTY) && p.Action == reconcile.Delete {
		x.fail(p, nil) // what is in it has been reported, or is new
		return
	} else if err != nil {
		x.fail(p, err)
		return
	}
	if p.Local.IsFile() {
		x.tally.Deleted = append(x.tally.Deleted, x.full(p.Path))
	}
	p.Base, p.Local.Entry = nil, nil
	if p.Action == reconcile.Delete {
		p.Action = reconcile.None
	}
}

func (x *exporter) setDirAttr(p *reconcile.Pair) error {
	if p.Action != reconcile.Copy || !p.Remote.IsDir() {
		if isLocked(p) {
			return x.root.Chmod(p.Path, p.Local.Entry.Perm())
		}
		return nil
	}
	dir := p.Remote.Entry
	p.Record(dir, dir, "")
	if dir.Mtime != 0 {
		if err := x.root.Chtimes(p.Path, time.Time{}, time.Unix(0, dir.Mtime)); err != nil {
			return err
		}
	}
	return x.root.Chmod(p.Path, dir.Perm())
}
