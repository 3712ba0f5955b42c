package index

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Record is what is known of one version of a file, a link or a directory.
type Record struct {
	Path    string `json:"-"`
	Version string `json:"version,omitempty"`
	Size    int64  `json:"size,omitempty"`
	api.Attr
	Target string `json:"target,omitempty"`
	// SHA256, in hex, is empty if grantd never saw all the bytes.
	SHA256 string   `json:"sha256,omitempty"`
	Pack   Location `json:"pack,omitzero"`
}

// Entry returns the part of the record that clients see.
func (r *Record) Entry() api.Entry {
	return api.Entry{Path: r.Path, Version: r.Version, Size: r.Size, Attr: r.Attr, Target: r.Target}
}

type state string

const (
	present state = ""
	removed state = "removed"
	// pending marks a path in an intent: a cut may have written it, so only the object's metadata is reliable.
	pending state = "pending"
)

// record is a Record as a segment stores it.
type record struct {
	Key   string `json:"key"`
	Stamp int64  `json:"stamp"`
	State state  `json:"state,omitempty"`
	Record
}

// fileKey puts NUL before the last segment, so that the entries of one directory sort together.
func fileKey(p string) string {
	dir, name := path.Split(p)
	return dir + "\x00" + name
}

// dirKey differs from fileKey, because a bucket can hold both a and a/b.
func dirKey(p string) string { return fileKey(p) + "/" }

// recordKey takes a directory's path with a slash after it.
func recordKey(p string) string {
	if dir, isDir := strings.CutSuffix(p, "/"); isDir {
		return dirKey(dir)
	}
	return fileKey(p)
}

func (r *Record) key() string {
	if r.Type() == api.TypeDir {
		return dirKey(r.Path)
	}
	return fileKey(r.Path)
}

func (r *record) filePath() string { return strings.Replace(r.Key, "\x00", "", 1) }

// compareRecords orders by key, and within a key newest first.
func compareRecords(a, b record) int {
	return cmp.Or(strings.Compare(a.Key, b.Key), compareAges(a, b))
}

func compareAges(a, b record) int {
	return cmp.Or(cmp.Compare(b.Stamp, a.Stamp), cmp.Compare(a.State, b.State))
}

// versions are the records of one key, newest first.
type versions []record

// maxSkew is how far grantd's clock is assumed to differ from the store's.
const maxSkew = 10 * time.Second

// match returns the record that describes o, if any, and whether a later cut, other than own, may have changed o
// without leaving a record.
func (h versions) match(o storage.Object, own *Cut) (found *record, uncertain bool) {
	for i := range h {
		switch r := &h[i]; {
		case r.State == pending:
			uncertain = uncertain || own == nil || r.Stamp != own.began
		case r.State == present && r.Version == o.ETag:
			return r, uncertain
		case time.Unix(0, r.Stamp).Add(maxSkew).Before(o.Modified):
			// Another tool wrote o after r. An older record of the same bytes would give it a time in the past.
			return nil, uncertain
		}
	}
	return nil, uncertain
}

// keptVersions covers a listing that was read just before a cut, and two writers whose clocks disagree.
const keptVersions = 2

// prune drops the records that can no longer match. A key whose newest record is a tombstone older than dropBefore is
// dropped altogether.
func (h versions) prune(dropBefore int64) versions {
	if h[0].State == removed && h[0].Stamp < dropBefore {
		return nil
	}
	var kept versions
	for _, r := range h {
		if !slices.ContainsFunc(kept, func(k record) bool { return k.Version == r.Version && k.State == r.State }) {
			kept = append(kept, r)
		}
	}
	return kept[:min(len(kept), keptVersions)]
}
