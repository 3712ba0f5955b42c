package transfer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// local is a file, link or directory to import. Its entry has the path that it will have in the workspace.
type local struct {
	api.Entry
	children []*local
}

// scanner reads a local tree without following any link in it.
type scanner struct {
	Options
	workspace grant.Workspace
	omitted   []Omission
}

// scan returns what can be stored of dir, whose path below the top of the import is rel.
func (s *scanner) scan(ctx context.Context, dir *os.Root, rel string) ([]*local, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	f, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	infos, err := f.Readdir(-1)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	var found []*local
	for _, info := range infos {
		name, rel := info.Name(), path.Join(rel, info.Name())
		if s.excludes(rel) {
			continue
		}
		l := &local{Entry: entryOf(path.Join(s.Prefix, rel), info)}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			// With these, git in a sandbox trusts an imported index and does not read every file.
			l.Ino, l.Ctime = stat.Ino, stat.Ctim.Nano()
		}
		if reason := unstorable(info); reason != "" {
			s.omitted = append(s.omitted, Omission{Path: l.Path, Reason: reason, Expected: true})
			continue
		}
		err = s.workspace.CheckPath(l.Path)
		if err == nil {
			switch l.Type() {
			case api.TypeFile:
				// A file that turned out unreadable in the middle of the cut would fail all of it.
				err = unix.Faccessat(int(f.Fd()), name, unix.R_OK, unix.AT_EACCESS)
			case api.TypeSymlink:
				l.Target, err = readTarget(dir, name)
			case api.TypeDir:
				l.children, err = s.descend(ctx, dir, name, rel)
			}
		}
		if err != nil {
			s.omitted = append(s.omitted, failed(l.Path, err))
			continue
		}
		found = append(found, l)
	}
	return found, context.Cause(ctx)
}

func (s *scanner) descend(ctx context.Context, dir *os.Root, name, rel string) ([]*local, error) {
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	defer sub.Close()
	return s.scan(ctx, sub, rel)
}

func readTarget(dir *os.Root, name string) (string, error) {
	target, err := dir.Readlink(name)
	if err == nil && !utf8.ValidString(target) {
		return "", errors.New("the link's target is not UTF-8 text")
	}
	return target, err
}

// unstorable says why no workspace has a place for a file, or "" if one has.
func unstorable(info fs.FileInfo) string {
	switch mode := info.Mode(); {
	case info.Name() == grant.Reserved:
		return "the name is reserved for grantfs"
	case mode&fs.ModeNamedPipe != 0:
		return "a workspace cannot store a FIFO"
	case mode&fs.ModeSocket != 0:
		return "a workspace cannot store a socket"
	case mode&(fs.ModeDevice|fs.ModeIrregular) != 0:
		return "a workspace cannot store a device"
	}
	return ""
}
