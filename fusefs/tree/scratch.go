package tree

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/dircache"
)

// scratchChunk is the most content in one record.
const scratchChunk = 1 << 20

// scratchRecord is an item of the stream that SaveScratch writes. With a Path it describes a name, and otherwise it has
// bytes of the file before it, so holes take no room.
type scratchRecord struct {
	Path string
	Mode uint32
	// SameAs is an earlier name of the file.
	SameAs, Target string
	Size, Mtime    int64
	UID, GID       uint32

	Offset int64
	Data   []byte
}

// scratchName is a name that exists only on this node.
type scratchName struct {
	path string
	id   ID
}

// SaveScratch writes the files, links and directories that will never be published, parents first. Nothing may change the
// tree meanwhile. Owners are written as offsets from the workload's root.
func (t *Tree) SaveScratch(w io.Writer) error {
	t.mu.Lock()
	names := t.appendScratch(nil, t.nodes.Root)
	t.mu.Unlock()
	out, first, buf := gob.NewEncoder(w), map[ID]string{}, make([]byte, scratchChunk)
	for _, name := range names {
		if err := t.saveScratch(out, name, first[name.id], buf); err != nil {
			return fmt.Errorf("cannot read %q: %w", name.path, err)
		}
		first[name.id] = cmp.Or(first[name.id], name.path)
	}
	return nil
}

func (t *Tree) appendScratch(names []scratchName, dir *node) []scratchName {
	for _, e := range slices.Backward(slices.Collect(dir.Dir.After(0))) { // oldest first
		kind := e.Node.Kind
		local := !e.Stored && (t.nodes.Rules.Scratch(e.Path()) || t.area.Local(e.Path()))
		if local && (kind == syscall.S_IFREG || kind == syscall.S_IFDIR || kind == syscall.S_IFLNK) {
			names = append(names, scratchName{e.Path(), e.Node.ID})
		}
		if e.Node.Dir != nil {
			names = t.appendScratch(names, e.Node)
		}
	}
	return names
}

func (t *Tree) saveScratch(out *gob.Encoder, name scratchName, sameAs string, buf []byte) error {
	var root Caller
	found, err := t.resolve(name.path)
	if err != nil {
		return err
	}
	defer t.Forget(found.ID, 1)
	r := scratchRecord{
		Path: name.path, Mode: found.Mode, SameAs: sameAs, Size: found.Size, Mtime: found.Mtime,
		UID: found.UID - t.modes.rootUID, GID: found.GID - t.modes.rootUID,
	}
	if found.Mode&syscall.S_IFMT == syscall.S_IFLNK {
		r.Target, err = t.Readlink(root, found.ID)
	}
	if err := cmp.Or(err, out.Encode(r)); err != nil || sameAs != "" || found.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return err
	}
	for at := int64(0); at < r.Size; {
		at, err = t.Seek(root, found.ID, at, true)
		if errors.Is(err, unix.ENXIO) { // the rest is a hole
			return nil
		} else if err != nil {
			return err
		}
		end, err := t.Seek(root, found.ID, at, false)
		if err != nil {
			return err
		}
		n, err := t.Read(root, found.ID, buf[:min(end-at, scratchChunk)], at)
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err := cmp.Or(err, out.Encode(scratchRecord{Offset: at, Data: buf[:n]})); err != nil {
			return err
		}
		at += int64(n)
	}
	return nil
}

// resolve looks a path up as root, and follows no link. The caller forgets the entry.
func (t *Tree) resolve(name string) (Entry, error) {
	found := Entry{ID: dircache.RootID}
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "." {
			continue
		}
		next, err := t.Lookup(Caller{}, found.ID, segment)
		t.forget(found)
		if err == nil && next.ID == 0 {
			err = syscall.ENOENT
		}
		if err != nil {
			return Entry{}, err
		}
		found = next
	}
	return found, nil
}

func (t *Tree) forget(e Entry) {
	if e.ID != dircache.RootID {
		t.Forget(e.ID, 1)
	}
}

// RestoreScratch puts back what SaveScratch wrote, before the tree has a client. It returns the paths that have no place
// any more, because their directory has gone or the workspace has something else there.
func (t *Tree) RestoreScratch(r io.Reader) (lost []string, err error) {
	in := gob.NewDecoder(r)
	var dirs []scratchRecord
	var name scratchRecord
	var file Entry // open, if its ID is not 0
	for {
		var next scratchRecord
		err := in.Decode(&next)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case err == nil && next.Path == "":
			if file.ID != 0 {
				err = t.Write(Caller{}, file.ID, next.Data, next.Offset, false)
			}
			if err != nil {
				return nil, fmt.Errorf("cannot write %q: %w", name.Path, err)
			}
			continue
		case file.ID != 0:
			failure := cmp.Or(t.restoreAttr(file.ID, name), t.Release(file.ID, true))
			t.forget(file)
			if failure != nil {
				return nil, fmt.Errorf("cannot write %q: %w", name.Path, failure)
			}
		}
		if err != nil {
			return lost, t.restoreDirs(dirs)
		}
		name = next
		file, err = t.restoreName(name)
		isDir := name.Mode&syscall.S_IFMT == syscall.S_IFDIR
		switch {
		case isDir && (err == nil || errors.Is(err, syscall.EEXIST)):
			dirs = append(dirs, name)
		case errors.Is(err, syscall.EEXIST), errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOTDIR):
			lost = append(lost, name.Path)
		case err != nil:
			return nil, fmt.Errorf("cannot make %q: %w", name.Path, err)
		}
	}
}

// restoreName makes a name. If that is a new file, it returns it, open for writing.
func (t *Tree) restoreName(r scratchRecord) (Entry, error) {
	dir, err := t.resolve(path.Dir(r.Path))
	if err != nil {
		return Entry{}, err
	}
	defer t.forget(dir)
	var made Entry
	switch base := path.Base(r.Path); {
	case r.SameAs != "":
		var other Entry
		other, err = t.resolve(r.SameAs)
		if err != nil {
			return Entry{}, err
		}
		defer t.forget(other)
		made, err = t.Link(Caller{}, other.ID, dir.ID, base)
	case r.Mode&syscall.S_IFMT == syscall.S_IFREG:
		return t.Create(Caller{}, dir.ID, base, r.Mode, syscall.O_WRONLY|syscall.O_EXCL)
	default:
		made, err = t.Make(Caller{}, dir.ID, base, Spec{Mode: r.Mode, Target: r.Target})
		if err == nil && r.Mode&syscall.S_IFMT == syscall.S_IFLNK {
			err = t.restoreAttr(made.ID, r)
		}
	}
	if made.ID != 0 {
		t.forget(made)
	}
	return Entry{}, err
}

// restoreDirs sets directories' attributes, which comes last because making a name changes its directory's time.
func (t *Tree) restoreDirs(dirs []scratchRecord) error {
	for _, r := range dirs {
		dir, err := t.resolve(r.Path)
		if err == nil {
			if dir.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				err = t.restoreAttr(dir.ID, r)
			}
			t.forget(dir)
		}
		if err != nil {
			return fmt.Errorf("cannot make %q: %w", r.Path, err)
		}
	}
	return nil
}

func (t *Tree) restoreAttr(id ID, r scratchRecord) error {
	updates := []Update{{Mtime: &r.Mtime}}
	if kind := r.Mode & syscall.S_IFMT; kind != syscall.S_IFLNK {
		updates[0].Mode = new(r.Mode &^ syscall.S_IFMT)
		if kind == syscall.S_IFREG {
			updates = slices.Insert(updates, 0, Update{Size: &r.Size, Open: true})
		}
	}
	// The owner goes before the mode, because it clears the set-id bits.
	updates = slices.Insert(updates, 0, Update{UID: new(r.UID + t.modes.rootUID), GID: new(r.GID + t.modes.rootUID)})
	for _, u := range updates {
		if _, err := t.SetAttr(Caller{}, id, u); err != nil {
			return err
		}
	}
	return nil
}
