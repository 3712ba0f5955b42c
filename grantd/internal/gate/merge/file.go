package merge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/derived"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// triple is the three versions of a file, and the path at which the merged one belongs. Nil is nothing.
type triple struct {
	path               string
	base, ours, theirs *File
	// moved means that ours is not at path yet.
	moved bool
}

// mergeFile sets the file at the triple's path.
func (m *Merger) mergeFile(ctx context.Context, side string, t triple) error {
	merged, conflict, err := m.combine(ctx, side, t)
	if why, ok := errors.AsType[unreadable](err); ok {
		merged, conflict, err = cmp.Or(t.ours, t.theirs), &api.Conflict{Reason: "both changed it, and " + string(why)}, nil
	}
	switch {
	case err != nil:
		return err
	case conflict != nil && derived.IsCache(t.path):
		merged = t.ours
	case conflict != nil:
		conflict.From, conflict.Path = side, t.path
		merged = m.settle(*conflict, t.ours, t.theirs, merged)
	}
	if merged != t.ours || t.moved {
		m.set(ledger.Slot{Path: t.path}, merged)
	}
	return nil
}

// combine returns the merged file, which is t.ours itself if that needs no change. With a conflict it returns the file
// that loses the least.
func (m *Merger) combine(ctx context.Context, side string, t triple) (*File, *api.Conflict, error) {
	content, decided, err := m.unchangedSide(ctx, t)
	switch {
	case err != nil:
		return nil, nil, err
	case decided && (t.ours == nil || t.theirs == nil):
		return content, nil, nil
	case decided:
		merged := *content
		if t.ours.Type() == t.theirs.Type() {
			merged.Attr = mergeAttrs(t.base, t.ours, t.theirs)
			merged.Mtime, merged.Ctime, merged.Ino = content.Mtime, content.Ctime, content.Ino
		}
		if content == t.ours && merged.Attr == t.ours.Attr {
			return t.ours, nil, nil
		}
		return &merged, nil, nil
	case t.ours == nil:
		return t.theirs, &api.Conflict{Reason: "it was deleted here, and changed in " + side}, nil
	case t.theirs == nil:
		return t.ours, &api.Conflict{Reason: "it was changed here, and deleted in " + side}, nil
	}
	return m.combineLines(ctx, side, t)
}

// unchangedSide returns the side whose content stands, if the other has that same content or the base's.
func (m *Merger) unchangedSide(ctx context.Context, t triple) (content *File, decided bool, _ error) {
	// The pairs that usually share a version come first, so that most files are never read.
	pairs := []struct{ a, b, content *File }{{t.base, t.theirs, t.ours}, {t.base, t.ours, t.theirs}, {t.ours, t.theirs, t.ours}}
	if t.ours == nil || t.theirs == nil { // a change of mode counts against a deletion
		if kept := cmp.Or(t.ours, t.theirs); kept != nil && t.base != nil && kept.Mode != t.base.Mode {
			return nil, false, nil
		}
	}
	for _, p := range pairs {
		if same, known := knownSame(p.a, p.b); same && known {
			return p.content, true, nil
		}
	}
	for _, p := range pairs {
		if same, err := m.sameContent(ctx, t.path, p.a, p.b); same || err != nil {
			return p.content, same, err
		}
	}
	return nil, false, nil
}

// knownSame compares two files' content by their records alone.
func knownSame(a, b *File) (same, known bool) {
	switch {
	case a == nil || b == nil:
		return a == b, true
	case a.Data == nil && b.Data == nil && a.Path == b.Path && a.Version == b.Version:
		return true, true
	case a.Type() != b.Type() || a.Size != b.Size:
		return false, true
	case a.SHA256 != "" && b.SHA256 != "":
		return a.SHA256 == b.SHA256, true
	}
	return false, false
}

// sameContent reads the files if it has to. Two of git's indexes are the same if they stage the same things.
func (m *Merger) sameContent(ctx context.Context, path string, a, b *File) (bool, error) {
	isIndex := derived.IsGitIndex(path) && a != nil && b != nil
	if same, known := knownSame(a, b); same || known && !isIndex {
		return same, nil
	}
	data, err := m.bytes.readAll(ctx, a, b)
	if err != nil {
		return false, err
	}
	return bytes.Equal(data[0], data[1]) || isIndex && derived.SameGitIndex(data[0], data[1]), nil
}

func (m *Merger) combineLines(ctx context.Context, side string, t triple) (*File, *api.Conflict, error) {
	whole := &api.Conflict{Reason: "both changed it, and it is not text"}
	if t.ours.Type() != api.TypeFile || t.theirs.Type() != api.TypeFile || t.base != nil && t.base.Type() != api.TypeFile {
		return t.ours, whole, nil
	}
	if _, _, inGit := splitGitDir(t.path); inGit { // its files agree with each other, and lines of two would not
		return t.ours, &api.Conflict{Reason: "both changed the repository"}, nil
	}
	data, err := m.bytes.readAll(ctx, t.base, t.ours, t.theirs)
	if err != nil {
		return nil, nil, err
	}
	if !isText(data[0]) || !isText(data[1]) || !isText(data[2]) {
		return t.ours, whole, nil
	}
	text, lines, ok := mergeLines(data[0], data[1], data[2], side)
	if !ok {
		return t.ours, &api.Conflict{Reason: "both changed it, and it has too many lines to merge"}, nil
	}
	merged, err := m.bytes.made(text, mergeAttrs(t.base, t.ours, t.theirs))
	switch {
	case len(lines) == 0:
		return merged, nil, err
	case t.base == nil:
		return merged, &api.Conflict{Reason: "both made it"}, err
	}
	return merged, &api.Conflict{Reason: "both changed the same lines", Lines: lines}, err
}

// mergeAttrs takes each bit of the mode, the owner and the extended attributes from the side that changed them. Its time
// is now.
func mergeAttrs(base, ours, theirs *File) api.Attr {
	base = cmp.Or(base, theirs)
	attr := ours.Attr
	attr.Mode ^= (base.Mode ^ theirs.Mode) &^ (base.Mode ^ ours.Mode) &^ api.TypeMask
	if theirs.Owner != base.Owner {
		attr.Owner = theirs.Owner
	}
	if theirs.Xattrs != base.Xattrs {
		attr.Xattrs = theirs.Xattrs
	}
	attr.Mtime = time.Now().UnixNano()
	attr.Ctime = attr.Mtime
	return attr
}
