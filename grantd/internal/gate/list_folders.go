package gate

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// hadoopMarker ends the name of the empty object with which Hadoop and EMR stand for a directory.
const hadoopMarker = "_$folder$"

// folder is what has been seen so far of one directory, less what the grant hides.
type folder struct {
	dir    string
	parent *folder
	files  []storage.Object
	subs   []string // not hidden, but not yet known to be shown
	odd    []api.OddKey
	// shown means that the directory is visible in itself, or that something readable has turned up below it.
	shown bool
}

func (f *folder) show() {
	for ; f != nil && !f.shown; f = f.parent {
		f.shown = true
	}
}

// sorter sorts the keys below one directory into folders.
type sorter struct {
	*sight
	top     *folder
	folders map[string]*folder
}

func (s *sight) sorter(dir string) *sorter {
	top := &folder{dir: dir}
	return &sorter{s, top, map[string]*folder{dir: top}}
}

func (s *sorter) addPage(page storage.Page) {
	for _, o := range page.Objects {
		s.add(o)
	}
	for _, prefix := range page.Prefixes {
		s.add(storage.Object{Key: prefix})
	}
}

// add files one key. A key that ends in a slash, be it a marker or a rolled-up prefix, only makes directories.
func (s *sorter) add(o storage.Object) {
	rest, below := strings.CutPrefix(o.Key, s.prefix(s.top.dir))
	root := len(s.ws.Key(""))
	f := s.top
	for below && rest != "" {
		name, tail, isDir := strings.Cut(rest, "/")
		start := len(o.Key) - len(rest)
		path := o.Key[root : start+len(name)]
		next := s.folders[path]
		if !isDir || name == "" || next == nil {
			if reason := s.oddity(path, name, o, isDir); reason != "" {
				s.addOdd(f, o.Key[root:len(o.Key)-len(tail)], name, reason)
				return
			}
			if !isDir {
				s.addFile(f, path, o)
				return
			}
			if next = s.addDir(f, path); next == nil {
				return
			}
		}
		f, rest = next, tail
	}
	if below && s.held.keepsMarker(f.dir, o) && s.granted(f.dir) == grant.Visible {
		f.show()
	}
}

func (s *sorter) addFile(f *folder, path string, o storage.Object) {
	if s.readable(path, o.ETag) && !s.held.hidesFile(path) && !s.held.tooNew(o) {
		f.files = append(f.files, o)
		f.show()
	}
}

// addDir returns nil for a hidden directory.
func (s *sorter) addDir(parent *folder, dir string) *folder {
	visibility := s.visibility(dir)
	if visibility == grant.Hidden {
		return nil
	}
	f := &folder{dir: dir, parent: parent}
	s.folders[dir], parent.subs = f, append(parent.subs, dir)
	if visibility == grant.Visible {
		f.show()
	}
	return f
}

// addOdd reports a key up to its first odd segment, which stands for all that is below. Rules cannot match a segment
// that is no name, so the directory decides for those, and whatever a deny pattern might have matched is left out.
func (s *sorter) addOdd(f *folder, key, name, reason string) {
	judged := strings.TrimSuffix(key, "/")
	if name == "" || name == "." || name == ".." {
		judged = asPrefix(f.dir) + anyName
	} else if grant.CheckPath(name) != nil {
		judged, key = asPrefix(f.dir)+anyName, asPrefix(f.dir)+"…"
	}
	if s.readable(judged, "") && !slices.ContainsFunc(f.odd[max(0, len(f.odd)-1):], func(k api.OddKey) bool { return k.Key == key }) {
		f.odd = append(f.odd, api.OddKey{Key: key, Reason: reason})
	}
}

// oddity says why a file system has no place for path, whose last segment is name, or returns "".
func (s *sight) oddity(path, name string, o storage.Object, isDir bool) string {
	switch err := s.ws.CheckPath(path); {
	case errors.Is(err, grant.ErrTooLong):
		return "its name is too long"
	case err != nil:
		return `it has a segment that is empty, ".", ".." or not text`
	case o.Garbled && strings.ContainsRune(name, utf8.RuneError):
		return "the store cannot list its name, which has a control character"
	case !isDir && o.Size == 0 && strings.HasSuffix(name, hadoopMarker):
		return "it is another tool's directory marker"
	}
	return ""
}
