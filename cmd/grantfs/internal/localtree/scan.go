package localtree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

type scanner struct {
	Options
	*Tree
	abs     string
	ignored map[string]bool
}

// place is what a directory inherits from those above it.
type place struct {
	inGitDir bool
	// takes, if not nil, says which paths belong to the tree at all.
	takes func(path string) bool
}

// scan adds what is in dir, whose path is rel. It fails if dir cannot be read, or for what ends the whole scan.
func (s *scanner) scan(ctx context.Context, dir *os.Root, rel string, at place) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	f, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	infos, err := f.Readdir(-1)
	if err != nil {
		return err
	}
	lacks := func(name string) bool {
		return !slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return info.Name() == name })
	}
	at.inGitDir = at.inGitDir || !slices.ContainsFunc(gitdir.Marks, lacks)
	if s.GitIgnore && !at.inGitDir && !lacks(gitdir.Name) {
		if err := s.askCheckout(ctx, path.Join(s.abs, rel), rel); err != nil {
			return err
		}
	}
	for _, info := range infos {
		name := path.Join(rel, info.Name())
		if at.takes != nil && !at.takes(name) || s.skips(name, info) {
			continue
		}
		before := len(s.Entries)
		err := s.add(ctx, dir, f, name, info, at)
		if errors.Is(err, ErrGit) || ctx.Err() != nil {
			return errors.Join(context.Cause(ctx), err)
		} else if err != nil {
			s.Entries = s.Entries[:before]
			s.Skipped = append(s.Skipped, Skipped{name, Failed, err})
		}
	}
	return nil
}

// skips reports, and notes, whether a path is left out for its name or its kind.
func (s *scanner) skips(name string, info fs.FileInfo) bool {
	skipped := Skipped{name, Unstorable, unstorable(info)}
	switch {
	case s.Exclude(name):
		skipped = Skipped{Path: name, Cause: Excluded}
	case s.ignored[name]:
		skipped = Skipped{Path: name, Cause: Ignored}
	case skipped.Err == nil:
		return false
	}
	s.Skipped = append(s.Skipped, skipped)
	return true
}

// add adds one entry of dir, which is open as f, with all that is below it.
func (s *scanner) add(ctx context.Context, dir *os.Root, f *os.File, name string, info fs.FileInfo, at place) (err error) {
	if s.Check != nil {
		if err := s.Check(name); err != nil {
			return err
		}
	}
	e := EntryOf(name, info)
	enter := func() bool { return at.inGitDir || s.Enter == nil || s.Enter(name) }
	switch kind := e.Type(); {
	case kind == api.TypeSymlink:
		e.Target, err = dir.Readlink(info.Name())
		if err == nil && !utf8.ValidString(e.Target) {
			err = errors.New("the link's target is not UTF-8 text")
		}
	case kind == api.TypeDir && enter():
		s.Entries = append(s.Entries, e)
		sub, err := dir.OpenRoot(info.Name())
		if err != nil {
			return err
		}
		defer sub.Close()
		return s.scan(ctx, sub, name, at)
	case kind == api.TypeFile && info.Name() == gitdir.Name && !at.inGitDir && enter():
		return s.addGitFile(ctx, e)
	case kind == api.TypeFile && s.Check != nil:
		// A file that turned out unreadable in the middle of the cut would fail all of it.
		err = unix.Faccessat(int(f.Fd()), info.Name(), unix.R_OK, unix.AT_EACCESS)
	}
	s.Entries = append(s.Entries, e)
	return err
}

// addGitFile adds a file that points to a git directory, or that directory in its place.
func (s *scanner) addGitFile(ctx context.Context, e api.Entry) error {
	linked, err := findLinked(s.abs, e.Path)
	if linked == nil {
		s.Entries = append(s.Entries, e)
		return err
	}
	s.linked[e.Path] = linked
	e.Mode, e.Size = api.TypeDir|0o755, 0
	s.Entries = append(s.Entries, e)
	first, below := len(s.Entries), e.Path+"/"
	for _, source := range slices.Compact([]string{linked.common, linked.own}) {
		root, err := os.OpenRoot(source)
		if err != nil {
			return err
		}
		takes := func(name string) bool { return linked.has(source, strings.TrimPrefix(name, below)) }
		if err := errors.Join(s.scan(ctx, root, e.Path, place{inGitDir: true, takes: takes}), root.Close()); err != nil {
			return err
		}
	}
	for i, e := range s.Entries[first:] {
		if rest := strings.TrimPrefix(e.Path, below); isConfig(rest) {
			config, err := linked.open(rest)
			if err != nil {
				return err
			}
			info, err := config.Stat()
			if err := errors.Join(err, config.Close()); err != nil {
				return err
			}
			s.Entries[first+i].Size = info.Size()
		}
	}
	return nil
}

// unstorable says why no workspace has a place for a file, or nil if one has.
func unstorable(info fs.FileInfo) error {
	switch mode := info.Mode(); {
	case info.Name() == grant.Reserved:
		return errors.New("the name is reserved for grantfs")
	case mode&fs.ModeNamedPipe != 0:
		return errors.New("a workspace cannot store a FIFO")
	case mode&fs.ModeSocket != 0:
		return errors.New("a workspace cannot store a socket")
	case mode&(fs.ModeDevice|fs.ModeIrregular) != 0:
		return errors.New("a workspace cannot store a device")
	}
	return nil
}
