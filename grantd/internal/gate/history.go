package gate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// historyDir holds plain copies of objects, and bundles of them. Its last segment is the version of this layout.
const historyDir = grant.Reserved + "/history/1/"

// versionName names a version's copy. Because the path is part of it, the right to read one path never reaches another's
// bytes; and a copy's key fits however long the path is.
func versionName(path, version string) string {
	sum := sha256.Sum256([]byte(path + "\x00" + version))
	return hex.EncodeToString(sum[:20])
}

func historyKey(ws grant.Workspace, path, version string) string {
	return ws.Key(historyDir + versionName(path, version))
}

// historyLock is shared by whoever writes or reads a version's plain copy, and taken alone by Expire. A bundle needs none,
// because it is never written again.
func historyLock(ws grant.Workspace, path, version string) string {
	return ws.Bucket + "/" + historyKey(ws, path, version)
}

// keptKey returns where a version is if it is not in the workspace: in history, or among what holder has held.
func keptKey(ws grant.Workspace, holder string, src api.Source) string {
	if isHeld(src.Version) {
		return heldKey(ws, holder, src.Path, src.Version)
	}
	return historyKey(ws, src.Path, src.Version)
}

// readKept fills buf from history, or from what run or the run that it views has held. It fails with
// storage.ErrNotFound if the version is in none of them. The caller has checked the read.
func (g *Gate) readKept(ctx context.Context, run *Run, src api.Source, buf []byte) error {
	ws := run.Claims.Workspace
	if run.View != nil && isHeld(src.Version) {
		err := g.store.Get(ctx, ws.Bucket, keptKey(ws, run.View.ID, src), "", src.Offset, buf)
		if !errors.Is(err, storage.ErrNotFound) {
			return err
		}
	}
	err := g.readKeptIn(ctx, ws, run.ID, src, buf)
	if !errors.Is(err, storage.ErrNotFound) || isHeld(src.Version) {
		return err
	}
	// A cut in a workspace around this one, or within it, keeps the version in the history there.
	cuts, failure := g.ledger.CutsAfter(ctx, ws, 0)
	key, tried := ws.Key(src.Path), map[grant.Workspace]bool{ws: true}
	for _, c := range cuts {
		if path, inside := strings.CutPrefix(key, c.Workspace.Key("")); inside && !tried[c.Workspace] && errors.Is(err, storage.ErrNotFound) {
			tried[c.Workspace], src.Path = true, path
			err = g.readKeptIn(ctx, c.Workspace, "", src, buf)
		}
	}
	return cmp.Or(failure, err)
}

func (g *Gate) readKeptIn(ctx context.Context, ws grant.Workspace, holder string, src api.Source, buf []byte) error {
	err := g.store.Get(ctx, ws.Bucket, keptKey(ws, holder, src), "", src.Offset, buf)
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	version := api.Source{Path: src.Path, Version: src.Version}
	bundled, err := g.findBundled(ctx, ws, []api.Source{version})
	switch r, found := bundled[version]; {
	case !found:
		return cmp.Or(err, storage.ErrNotFound)
	case src.Offset < 0 || src.Offset > r.bytes.size-int64(len(buf)): // beside it lie other files
		return storage.ErrRange
	default:
		return g.store.Get(ctx, ws.Bucket, r.bytes.from.Key, "", r.bytes.offset+src.Offset, buf)
	}
}

// relic is a version that has left the workspace: its bytes, and the description of the object that has them.
type relic struct {
	bytes  span
	object storage.Object
}

// findKept returns those of versions that are in history, or among what holder has held. Their headers may be missing.
func (g *Gate) findKept(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]relic, error) {
	kept, err := g.findBundled(ctx, ws, versions)
	if err != nil {
		return nil, err
	}
	others := map[string]api.Source{}
	for _, src := range versions {
		if _, bundled := kept[src]; !bundled {
			others[keptKey(ws, holder, src)] = src
		}
	}
	copies, err := g.survey(ctx, ws.Bucket, slices.Collect(maps.Keys(others)))
	for key, o := range copies {
		kept[others[key]] = relic{spanOf(storage.Object{Key: key, Size: o.Size}), o}
	}
	return kept, err
}

// describeKept returns those of versions that are in history, with their headers.
func (g *Gate) describeKept(ctx context.Context, ws grant.Workspace, versions []api.Source) (map[api.Source]relic, error) {
	kept, err := g.findBundled(ctx, ws, versions)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(versions), func(src api.Source) bool { return kept[src].bytes.from != nil })
	var mu sync.Mutex
	return kept, inParallel(ctx, others, func(ctx context.Context, src api.Source) error {
		o, err := g.store.Head(ctx, ws.Bucket, historyKey(ws, src.Path, src.Version))
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			kept[src] = relic{spanOf(storage.Object{Key: o.Key, Size: o.Size}), o}
		}
		return ignore(err, storage.ErrNotFound)
	})
}
