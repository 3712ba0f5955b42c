package gate

import (
	"cmp"
	"context"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// describeReplaced sets before for the files that the cut replaces or deletes. The HEAD of a replacement has told most
// of it, so the index is asked only for the rest.
func (c *commit) describeReplaced(ctx context.Context) error {
	var steps []*step
	var objects []storage.Object
	for _, s := range c.stepsWhere(func(s *step) bool { return !s.isDir() && s.bound() && s.found.ETag != "" }) {
		if s.before = s.known; s.known != nil { // judge has seen to it that this is the version that was found
			continue
		}
		s.before = recordOf(s.Path, s.found.ETag, s.found)
		// Only the index knows whether another tool's mode was ever shown.
		foreignMode := s.found.Metadata[metaWriteID] == "" && s.found.Metadata["mode"] != ""
		if s.Op == api.OpDelete || foreignMode || s.before.Type() == api.TypeSymlink || s.found.Size > partSize {
			steps, objects = append(steps, s), append(objects, s.found)
		}
	}
	if c.held() != "" {
		return nil
	}
	records, err := c.describe(ctx, objects)
	for i := range records {
		steps[i].before = &records[i]
	}
	return err
}

// describe asks the index about objects that the cut has not yet written to.
func (c *commit) describe(ctx context.Context, objects []storage.Object) ([]index.Record, error) {
	if len(objects) == 0 {
		return nil, nil
	}
	snapshot, err := c.snapshot()
	if err != nil {
		return nil, err
	}
	return snapshot.DescribeBefore(ctx, c.batch, objects)
}

// recordOf describes a version from o, which is the object or its copy, as a listing would.
func recordOf(path, version string, o storage.Object) *index.Record {
	if o.Metadata[metaWriteID] == "" {
		o.Metadata = nil
	}
	return &index.Record{Path: path, Version: version, Size: o.Size, Attr: index.AttrOf(o)}
}

// describeLost sets before for the files that an attempt changed and did not live to record. Only history knows of them.
func (c *commit) describeLost(ctx context.Context) error {
	steps := c.stepsWhere(func(s *step) bool {
		return c.resent && !s.isDir() && !s.recorded && (!s.open() || s.bound() && s.found.ETag == "")
	})
	var versions []api.Source
	for _, s := range steps {
		version := s.Base
		if s.found.Metadata[metaWriteID] == s.id {
			_, follows, _ := strings.Cut(s.found.Metadata[metaFollows], " ")
			version = cmp.Or(version, follows)
		}
		if version != "" {
			versions = append(versions, api.Source{Path: s.Path, Version: version})
		}
	}
	kept, err := c.g.describeKept(ctx, c.ws, versions)
	if err != nil {
		return err
	}
	return inParallel(ctx, versions, func(ctx context.Context, src api.Source) error {
		s, r := c.files[src.Path], kept[src]
		s.keptType = r.object.ContentType
		if s.before = recordOf(s.Path, src.Version, r.object); s.before.Type() != api.TypeSymlink {
			return nil
		}
		target := make([]byte, r.bytes.size)
		err := content{r.bytes}.fetch(ctx, c.g.store, c.ws.Bucket, target, nil)
		s.before.Target = string(target)
		return err
	})
}

// describeDirs sets before for the directories that were there. Their records stay as they are until the cut ends, so
// this need not hold up its writes.
func (c *commit) describeDirs(ctx context.Context) error {
	steps := c.stepsWhere(func(s *step) bool { return s.isDir() && s.existed })
	if len(steps) == 0 || c.batch == nil {
		return nil
	}
	paths := make([]string, len(steps))
	for i, s := range steps {
		paths[i] = s.Path
	}
	snapshot, err := c.snapshot()
	if err != nil {
		return err
	}
	records, err := snapshot.Dirs(ctx, paths)
	for _, s := range steps {
		s.before = &index.Record{Path: s.Path, Version: s.found.ETag, Attr: cmp.Or(records[s.Path].Attr, unknownDir(c.run))}
	}
	return err
}

// effect returns what a published step found and left.
func (s *step) effect() Effect {
	e := Effect{Effect: api.Effect{Path: s.Path, SHA256: s.result.SHA256, Capture: s.capture != ""}}
	if s.before != nil {
		e.Before, e.BeforeSHA256 = new(s.before.Entry()), s.before.SHA256
		e.BeforeType = cmp.Or(s.keptType, s.found.ContentType) // after a crash, found is the cut's own
	}
	if !s.isRemoval() {
		e.After = &api.Entry{Path: s.Path, Version: s.result.Version, Size: s.Size(), Attr: s.Attr, Target: s.Target}
	}
	return e
}
