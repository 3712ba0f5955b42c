package commit

import (
	"cmp"
	"context"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// previous is what a step replaces or removes, as undo and rollback need it. The zero value is nothing.
type previous struct {
	*index.Record
	// contentType is set if it cannot be had from the step's finding.
	contentType string
}

// replacesFile reports whether the step is about to replace or delete a file.
func (s *step) replacesFile() bool { return !s.isDir() && s.toPublish() && s.exists() }

// describeReplaced describes the files that steps replace or delete. The HEAD of a replacement has told most of that, so
// the index is asked only for the rest.
func (p planner) describeReplaced(ctx context.Context, steps []*step) (map[*step]previous, error) {
	described := map[*step]previous{}
	var asked []*step
	var found []storage.Object
	for _, s := range steps {
		// The step's condition has shown that Replaces is the version that was found.
		if known := cmp.Or(s.Replaces, s.inFork); known != nil {
			described[s] = previous{Record: known}
			continue
		}
		r := objects.RecordOf(s.Path, s.found.ETag, s.found)
		described[s] = previous{Record: r}
		// Only the index knows whether another tool's mode was ever shown.
		foreignMode := s.found.Metadata[objects.MetaWriteID] == "" && s.found.Metadata["mode"] != ""
		if s.Op == api.OpDelete || foreignMode || r.Type() == api.TypeSymlink || s.found.Size > objects.PartSize {
			asked = append(asked, s)
			found = append(found, s.found)
		}
	}
	if p.isHeld() {
		return described, nil
	}
	records, err := p.index.describe(ctx, found)
	for i := range records {
		described[asked[i]] = previous{Record: &records[i]}
	}
	return described, err
}

// wasChangedUnrecorded reports whether an earlier attempt changed the step's file, and did not live to record that.
func (p planner) wasChangedUnrecorded(s *step) bool {
	return p.resent && !s.isDir() && !s.recorded && (!s.undecided() || s.toPublish() && !s.exists())
}

// describeFromHistory describes what steps have already replaced or deleted, which only history still has.
func (p planner) describeFromHistory(ctx context.Context, steps []*step) (map[*step]previous, error) {
	var versions []api.Source
	for _, s := range steps {
		version := s.Base
		if s.found.Metadata[objects.MetaWriteID] == s.WriteID {
			_, follows, _ := strings.Cut(s.found.Metadata[metaFollows], " ")
			version = cmp.Or(version, follows)
		}
		if version != "" {
			versions = append(versions, api.Source{Path: s.Path, Version: version})
		}
	}
	records, err := p.History.Records(ctx, p.ws, p.Holder, versions)
	files, described := filesAmong(steps), map[*step]previous{}
	for _, src := range versions {
		// The version is named even if history has lost it.
		r := cmp.Or(records[src].Record, objects.RecordOf(src.Path, src.Version, storage.Object{}))
		described[files[src.Path]] = previous{r, records[src].ContentType}
	}
	return described, err
}

// describeOrigins asks the index about the files that steps copy whole, whose bytes grantd will not see.
func (p planner) describeOrigins(ctx context.Context, steps []*step) (map[*step]index.Record, error) {
	var asked []*step
	var sources []storage.Object
	for _, s := range steps {
		if from := s.content.Whole(); from != nil && from.ETag != "" {
			asked = append(asked, s)
			sources = append(sources, *from)
		}
	}
	records, err := p.index.describe(ctx, sources)
	origins := map[*step]index.Record{}
	for i, r := range records {
		if r.Version == sources[i].ETag {
			origins[asked[i]] = r
		}
	}
	return origins, err
}

// describeDirs describes the directories among steps that were there already.
func (a *attempt) describeDirs(ctx context.Context, steps []*step) (map[*step]previous, error) {
	steps = where(steps, func(s *step) bool { return s.isDir() && s.dirExists })
	if len(steps) == 0 || a.index.batch == nil {
		return nil, nil
	}
	dirs := make([]string, len(steps))
	for i, s := range steps {
		dirs[i] = s.Path
	}
	snapshot, err := a.index.snapshot()
	if err != nil {
		return nil, err
	}
	records, err := snapshot.Dirs(ctx, dirs)
	described := map[*step]previous{}
	for _, s := range steps {
		attr := cmp.Or(records[s.Path].Attr, a.Run.DefaultDirAttr())
		described[s] = previous{Record: &index.Record{Path: s.Path, Version: s.found.ETag, Attr: attr}}
	}
	return described, err
}
