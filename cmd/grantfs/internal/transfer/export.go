package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/autorun"
	"github.com/grantfs/grantfs/grantd/api"
)

// batchRanges makes read calls large enough for grantd to serve them from a few packs, and small enough for a modest
// tree to keep several busy.
const batchRanges = 512

const incompleteSuffix = ".incomplete"

// ErrIncomplete marks an export that left out something that the grant shows.
var ErrIncomplete = errors.New("the export is incomplete")

// Export copies what the grant shows of the workspace into a local directory, which it makes if need be. It replaces
// files and links, each in one step, and deletes nothing else. It never writes through a link, and sets no setuid,
// setgid or sticky bit. It leaves out what git or a similar tool would run by itself.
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
	x := &exporter{Options: o, root: root, meter: newMeter(o.Progress), tally: Tally{Run: s.ID()}}
	for _, odd := range tree.Odd {
		if !o.excludes(below(o.Prefix, odd.Key)) {
			x.omit(Omission{Path: odd.Key, Reason: odd.Reason})
		}
	}
	x.guard, err = x.newGuard(ctx, dir, tree.Entries)
	if err != nil {
		return Tally{}, fmt.Errorf("cannot export to %s: %w", dir, err)
	}
	dirs, files := x.prepare(ctx, s, tree.Entries)
	err = x.download(ctx, s, files)
	// Times and modes are set last and children first: filling a directory changes its time, and its mode may deny access.
	for _, e := range slices.Backward(dirs) {
		if err := x.setDirAttr(e); err != nil {
			x.omit(failed(e.Path, err))
		}
	}
	slices.SortFunc(x.tally.Omitted, func(a, b Omission) int { return strings.Compare(a.Path, b.Path) })
	if err == nil && x.tally.Missing() > 0 {
		err = ErrIncomplete
	}
	return x.tally, err
}

type exporter struct {
	Options
	root  *os.Root
	guard *autorun.Guard
	meter *meter

	mu    sync.Mutex
	tally Tally
}

// name gives an incomplete file a name of its own, so that it replaces no good one.
func (x *exporter) name(e api.Entry) string {
	if e.Incomplete {
		return below(x.Prefix, e.Path) + incompleteSuffix
	}
	return below(x.Prefix, e.Path)
}

func (x *exporter) omit(o Omission) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tally.Omitted = append(x.tally.Omitted, o)
}

// prepare makes the directories, and returns them and the files and links that have to be written.
func (x *exporter) prepare(ctx context.Context, s *Session, entries []api.Entry) (dirs, files []api.Entry) {
	// existing has the directories that are in place. The value is true for one that was just made, and so is empty.
	existing := map[string]bool{x.Prefix: false}
	for _, e := range entries {
		empty, ok := existing[parent(e.Path)]
		if !ok || x.excludes(below(x.Prefix, e.Path)) {
			continue
		}
		if e.Incomplete {
			x.omit(Omission{Path: e.Path, Reason: "some of its bytes were lost; what is left is under its name with " + incompleteSuffix})
		}
		var have api.Entry
		var err error
		if !empty {
			have, err = x.lstat(e)
		}
		decided := write
		if err == nil {
			decided, err = x.decide(ctx, s, e, have)
		}
		switch {
		case err != nil, decided == leaveOut:
		case decided == keep && isDir(e):
			existing[e.Path] = false
		case decided == keep:
			x.tally.Unchanged++
		case isDir(e):
			err = x.makeDir(e, have)
			if err == nil {
				existing[e.Path] = !isDir(have)
				dirs = append(dirs, e)
			}
		case isDir(have):
			err = errors.New("a local directory has that name")
		default:
			files = append(files, e)
		}
		if err != nil {
			x.omit(failed(e.Path, err))
		}
	}
	return dirs, files
}

// lstat describes what is at e's local path. The result has no path if nothing is there.
func (x *exporter) lstat(e api.Entry) (api.Entry, error) {
	info, err := x.root.Lstat(x.name(e))
	if errors.Is(err, fs.ErrNotExist) {
		return api.Entry{}, nil
	} else if err != nil {
		return api.Entry{}, err
	}
	have := entryOf(e.Path, info)
	if have.Type() == api.TypeSymlink {
		have.Target, err = x.root.Readlink(x.name(e))
	}
	return have, err
}

// makeDir makes sure that e's path is a real, writable directory. have is what is there now.
func (x *exporter) makeDir(e, have api.Entry) error {
	const owner = 0o700
	switch {
	case isDir(have) && have.Perm()&owner == owner:
		return nil
	case isDir(have):
		return x.root.Chmod(x.name(e), have.Perm()|owner)
	case have.Type() == api.TypeSymlink:
		// An earlier export may have left it. os.Root would follow it, as long as it stays inside.
		if err := x.root.Remove(x.name(e)); err != nil {
			return err
		}
	case have.Path != "":
		return errors.New("a local file has the name of this directory")
	}
	return x.root.Mkdir(x.name(e), e.Perm()|owner)
}

func (x *exporter) setDirAttr(dir api.Entry) error {
	if dir.Mtime != 0 {
		if err := x.root.Chtimes(x.name(dir), time.Time{}, time.Unix(0, dir.Mtime)); err != nil {
			return err
		}
	}
	return x.root.Chmod(x.name(dir), dir.Perm())
}

// batch is the ranges of one read call, and the file that each belongs to.
type batch struct {
	ranges []api.Range
	files  []*incomingFile
	bytes  int64
}

func (x *exporter) download(ctx context.Context, s *Session, entries []api.Entry) error {
	files := make([]*incomingFile, len(entries))
	for i, e := range entries {
		files[i] = newIncomingFile(x.root, x.name(e), e)
		x.meter.total += files[i].missing
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	// A call takes its ranges one by one into one buffer, so few long calls touch less fresh memory than many short ones.
	batchBytes := max(x.meter.total/readers, api.MaxRangeSize)
	var next batch
	send := func() {
		b := next
		next = batch{}
		group.Go(func() error {
			return s.Read(groupCtx, b.ranges, func(i int, data []byte, failure error) error {
				x.meter.add(b.ranges[i].Size)
				return x.deliver(b.files[i], b.ranges[i], data, failure)
			})
		})
	}
	for _, f := range files {
		if f.missing == 0 {
			group.Go(func() error { return x.deliver(f, api.Range{}, nil, nil) })
			continue
		}
		for offset := int64(0); offset < f.entry.Size; offset += api.MaxRangeSize {
			source := api.Source{Path: f.entry.Path, Version: f.entry.Version, Offset: offset}
			r := api.Range{Source: source, Size: min(f.entry.Size-offset, api.MaxRangeSize)}
			if len(next.ranges) == batchRanges || next.bytes+r.Size > batchBytes {
				send()
			}
			next.ranges = append(next.ranges, r)
			next.files = append(next.files, f)
			next.bytes += r.Size
		}
		if groupCtx.Err() != nil {
			break
		}
	}
	if len(next.ranges) > 0 {
		send()
	}
	err := group.Wait()
	for _, f := range files {
		f.discard()
	}
	return cmp.Or(err, context.Cause(ctx))
}

// deliver hands a range to its file. What fails for that file alone is an omission, and what would fail for the rest
// too ends the export.
func (x *exporter) deliver(f *incomingFile, r api.Range, data []byte, failure error) error {
	whole, err := f.receive(r, data, failure)
	switch code := api.CodeOf(err); {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), code == api.CodeRevoked, code == api.CodeExpired:
		return fmt.Errorf("cannot export %s: %w", shown(f.entry.Path), err)
	case err != nil:
		x.omit(failed(f.entry.Path, err))
	case whole:
		x.mu.Lock()
		defer x.mu.Unlock()
		x.tally.Files++
		x.tally.Bytes += f.entry.Size
	}
	return nil
}
