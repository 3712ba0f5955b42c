package view

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Current returns what is in slots of the run's fork, or else of the bucket, whatever any grant shows and any run holds.
// A directory that nothing describes has no attributes.
func (v *Viewer) Current(ctx context.Context, run *access.Run, slots []ledger.Slot) (fork.Records, error) {
	ws := run.Claims.Workspace
	if !run.InFork() {
		return v.inBucket(ctx, ws, slots)
	}
	overlaid, err := v.Forks.LookUp(ctx, run.Fork, slots)
	if err != nil {
		return nil, err
	}
	slots = slices.DeleteFunc(slices.Clone(slots), func(at ledger.Slot) bool {
		_, known := overlaid.Records[at]
		return known
	})
	records, err := v.inBucket(ctx, ws, slots)
	if err != nil {
		return nil, err
	}
	// The ledger is asked after the store, and so knows of every cut that the store's answer can show.
	cuts, err := v.Ledger.CutsAfter(ctx, ws, overlaid.Seq)
	if err != nil {
		return nil, err
	}
	before, err := v.entriesBefore(ctx, run, cuts)
	for _, at := range slots {
		if e, changed := before[at]; changed {
			records[at] = fork.RecordOf(e, "")
		}
	}
	maps.Copy(records, overlaid.Records)
	for _, at := range overlaid.Filled {
		records[at] = cmp.Or(records[at], new(index.Record))
	}
	return records, err
}

// inBucket returns what the bucket has in slots.
func (v *Viewer) inBucket(ctx context.Context, ws grant.Workspace, slots []ledger.Slot) (fork.Records, error) {
	keys := make([]string, len(slots))
	for i, s := range slots {
		keys[i] = s.Key(ws)
	}
	described := fork.Records{}
	found, err := v.Objects.Find(ctx, ws.Bucket, keys)
	if err != nil || len(found) == 0 {
		return described, err
	}
	var files []storage.Object
	var dirs []string
	for i, s := range slots {
		if o, ok := found[keys[i]]; ok && s.Dir {
			dirs = append(dirs, s.Path)
		} else if ok {
			files = append(files, o)
		}
	}
	snapshot, err := v.Index.Open(ctx, ws)
	if err != nil {
		return nil, err
	}
	records, err := snapshot.Describe(ctx, files)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		described[ledger.Slot{Path: r.Path}] = &r
	}
	dirRecords, err := snapshot.Dirs(ctx, dirs)
	for _, dir := range dirs {
		described[ledger.Slot{Path: dir, Dir: true}] = new(dirRecords[dir])
	}
	return described, err
}

// Subtree returns the slots that are filled at and below a directory of the run's fork, whatever its grant shows.
func (v *Viewer) Subtree(ctx context.Context, run *access.Run, dir string) (slots []ledger.Slot, _ error) {
	all, err := access.InternalRun(run.Claims.Workspace, grant.Scope{Read: []string{"**"}, Mode: grant.ReadOnly})
	if err != nil {
		return nil, err
	}
	all.ID, all.Fork = run.ID, run.Fork
	add := func(entries []api.Entry) {
		for _, e := range entries {
			slots = append(slots, ledger.Slot{Path: e.Path, Dir: e.Type() == api.TypeDir})
		}
	}
	top, err := v.Stat(ctx, all, api.StatRequest{Paths: []string{dir}})
	if err != nil || len(top) == 0 {
		return nil, err
	}
	add(top)
	err = v.List(ctx, all, api.ListRequest{Dirs: []string{dir}, Ahead: api.Everything}, func(l api.Listing) error {
		add(l.Entries)
		return nil
	})
	return slots, err
}

// Bytes returns the whole of a version that the workspace, history, a fork or the run holder has, whatever any grant shows.
// It fails with api.CodeStale if the version is gone.
func (v *Viewer) Bytes(ctx context.Context, run *access.Run, holder string, e api.Entry) ([]byte, error) {
	viewing := &access.Run{ID: holder, Claims: run.Claims}
	data := make([]byte, e.Size)
	return data, v.newReader(viewing).get(ctx, api.Source{Path: e.Path, Version: e.Version}, data)
}
