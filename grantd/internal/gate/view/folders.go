package view

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// hadoopMarker ends the name of the empty object with which Hadoop and EMR stand for a directory.
const hadoopMarker = "_$folder$"

// folder is what has been listed so far of one directory, less what the grant hides.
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

// tree arranges the keys below one directory in folders.
type tree struct {
	*filter
	top     *folder
	folders map[string]*folder
}

func (f *filter) newTree(dir string) *tree {
	top := &folder{dir: dir}
	return &tree{f, top, map[string]*folder{dir: top}}
}

func (t *tree) addPage(page storage.Page) {
	for _, o := range page.Objects {
		t.add(o)
	}
	for _, prefix := range page.Prefixes {
		t.add(storage.Object{Key: prefix})
	}
}

// add adds one key. A key that ends in a slash, be it a marker or a common prefix, only makes directories.
func (t *tree) add(o storage.Object) {
	rest, below := strings.CutPrefix(o.Key, t.prefix(t.top.dir))
	root := len(t.ws.Key(""))
	f := t.top
	for below && rest != "" {
		name, tail, isDir := strings.Cut(rest, "/")
		start := len(o.Key) - len(rest)
		path := o.Key[root : start+len(name)]
		next := t.folders[path]
		if !isDir || name == "" || next == nil {
			if reason := t.whyOdd(path, name, o, isDir); reason != "" {
				t.addOdd(f, o.Key[root:len(o.Key)-len(tail)], name, reason)
				return
			}
			if !isDir {
				t.addFile(f, path, o)
				return
			}
			next = t.addDir(f, path)
			if next == nil {
				return
			}
		}
		f, rest = next, tail
	}
	if below && t.overlay.keepsMarker(f.dir, o) && t.granted(f.dir) == grant.Visible {
		f.show()
	}
}

func (t *tree) addFile(f *folder, path string, o storage.Object) {
	if t.readable(path, o.ETag) && !t.overlay.hidesFile(path) && !t.overlay.tooNew(o) {
		f.files = append(f.files, o)
		f.show()
	}
}

// addDir returns nil for a hidden directory.
func (t *tree) addDir(parent *folder, dir string) *folder {
	visibility := t.visibility(dir)
	if visibility == grant.Hidden {
		return nil
	}
	f := &folder{dir: dir, parent: parent}
	t.folders[dir] = f
	parent.subs = append(parent.subs, dir)
	if visibility == grant.Visible {
		f.show()
	}
	return f
}

// addOdd reports a key up to its first odd segment, which stands for all that is below. Rules cannot match a segment that
// is no name, so the directory decides for those, and whatever a deny pattern might have matched is left out.
func (t *tree) addOdd(f *folder, key, name, reason string) {
	checked := strings.TrimSuffix(key, "/")
	if name == "" || name == "." || name == ".." {
		checked = paths.Prefix(f.dir) + anyName
	} else if grant.CheckPath(name) != nil {
		checked = paths.Prefix(f.dir) + anyName
		key = paths.Prefix(f.dir) + "…"
	}
	repeated := len(f.odd) > 0 && f.odd[len(f.odd)-1].Key == key
	if t.readable(checked, "") && !repeated {
		f.odd = append(f.odd, api.OddKey{Key: key, Reason: reason})
	}
}

// whyOdd says why a file system has no place for path, whose last segment is name, or returns "".
func (f *filter) whyOdd(path, name string, o storage.Object, isDir bool) string {
	switch err := f.ws.CheckPath(path); {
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
