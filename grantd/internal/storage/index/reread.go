package index

import (
	"cmp"
	"context"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// inspect returns the object at key, with its attributes and, for a link, its target.
func (ix *Index) inspect(ctx context.Context, bucket, key string) (o storage.Object, attr api.Attr, target string, err error) {
	o, err = ix.store.Head(ctx, bucket, key)
	attr = AttrOf(o)
	if err != nil || attr.Type() != api.TypeSymlink {
		return o, attr, "", err
	}
	body := make([]byte, o.Size)
	err = ix.store.Get(ctx, bucket, key, o.ETag, 0, body)
	if !utf8.Valid(body) || slices.Contains(body, 0) {
		body, attr.Mode = nil, plainMode
	}
	return o, attr, string(body), err
}

// readAttributes corrects r from the object's own metadata. It leaves r alone if the object has gone, or the store refuses it: one
// such key must not stop all work on the others.
func (ix *Index) readAttributes(ctx context.Context, ws grant.Workspace, r *Record) error {
	o, attr, target, err := ix.inspect(ctx, ws.Bucket, ws.Key(r.Path))
	if storage.Gone(err) || storage.Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	if o.ETag != r.Version {
		*r = Record{Path: r.Path, Version: o.ETag, Size: o.Size}
	}
	r.Attr, r.Target = attr, target
	return nil
}

// Correction is a record that was made from an object's own metadata.
type Correction struct {
	Record
	stamp int64
}

// correction dates r just after the records that it was compared with, and not by the clock. The record of a cut that
// ran while the object was being read is therefore always the newer one.
func (h versions) correction(r Record) Correction {
	c := Correction{Record: r, stamp: 1}
	if i := slices.IndexFunc(h, func(k record) bool { return k.State != pending }); i >= 0 {
		c.stamp += h[i].Stamp
	}
	return c
}

// Reread fetches the metadata of the entries' objects, and returns a correction for each that differs from its entry.
func (s *Snapshot) Reread(ctx context.Context, entries []api.Entry) ([]Correction, error) {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = s.ws.Key(e.Path)
		if e.Type() == api.TypeDir {
			keys[i] += "/"
		}
	}
	f, err := s.lookup(ctx, time.Now(), keys)
	if err != nil {
		return nil, err
	}
	corrections := make([]Correction, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for i, e := range entries {
		group.Go(func() error {
			o, attr, target, err := s.ix.inspect(ctx, s.ws.Bucket, keys[i])
			if storage.Gone(err) {
				return nil
			} else if err != nil {
				return err
			}
			h := f.records[i]
			known, outdated := h.recordOf(e, o)
			if outdated || attr.Same(e.Attr) && target == e.Target {
				return nil
			}
			attr.Ino, attr.Ctime = cmp.Or(known.Ino, attr.Ino), cmp.Or(attr.Ctime, o.Modified.UnixNano())
			corrections[i] = h.correction(Record{
				Path: e.Path, Version: o.ETag, Size: o.Size, Attr: attr, Target: target, SHA256: known.SHA256, Pack: known.Pack,
			})
			return nil
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(corrections, func(c Correction) bool { return c.Path == "" }), err
}

// recordOf returns the record that e was made from, if any, and whether the metadata of e's object o is out of date.
func (h versions) recordOf(e api.Entry, o storage.Object) (known Record, outdated bool) {
	_, hasMode := modeOf(o)
	if e.Type() == api.TypeDir {
		// A directory's later changes need not reach its marker.
		return Record{}, !hasMode || len(h) > 0 && h[0].State == present && time.Unix(0, h[0].Stamp).After(o.Modified)
	}
	if r, _ := h.match(o, nil); r != nil {
		// A copy may have taken the index along, and not the metadata.
		return r.Record, !hasMode && (r.Mode != plainMode || o.Metadata["mtime"] == "")
	}
	return Record{}, o.ETag != e.Version
}

// Correct adds corrections to a workspace's index.
func (ix *Index) Correct(ctx context.Context, ws grant.Workspace, corrections []Correction) error {
	if len(corrections) == 0 {
		return nil
	}
	records := make([]record, len(corrections))
	for i, c := range corrections {
		records[i] = record{Key: c.key(), Stamp: c.stamp, Record: c.Record}
	}
	_, err := ix.segments.Do(ctx, ws, records)
	if err == nil {
		ix.cleanUp(ws, "")
	}
	return err
}
