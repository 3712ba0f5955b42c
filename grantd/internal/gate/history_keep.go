package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// keepsake is a version that is to be copied to history.
type keepsake struct {
	path string
	live storage.Object
	// lent means that its bytes are about to be needed, and data has them on their way to a bundle.
	lent bool
	data []byte
	// kept is its bytes in history, unless it was gone before it could be copied.
	kept span
	gone bool
	// spare means that the copy may be deleted after the cut. keep clears it if history had the version already.
	spare bool
	// refusal is why the store will not keep it.
	refusal error
}

// fail returns err, unless it is the store's refusal of this version.
func (k *keepsake) fail(t *transfer, ws grant.Workspace, err error) error {
	if !t.refuses(ws, k.live.Key, err) {
		return err
	}
	k.refusal = err
	return nil
}

// bundled reports whether a version that has been fetched goes in a bundle, which has no properties.
func (k *keepsake) bundled() bool { return !k.gone && k.refusal == nil && isPlain(k.live) }

func (k *keepsake) source() api.Source { return api.Source{Path: k.path, Version: k.live.ETag} }

// keep copies versions to history, with their headers, and waits until they are there.
func (t *transfer) keep(ctx context.Context, ws grant.Workspace, versions []*keepsake) error {
	// History may have a recent copy, as after a pin. It is asked where that is likely, or a copy costs much more.
	var doubtful []api.Source
	for _, k := range versions {
		if k.live.Size > partSize || k.spare || t.g.writes.pinned.Contains(historyLock(ws, k.path, k.live.ETag)) {
			doubtful = append(doubtful, k.source())
		}
	}
	earlier, err := t.g.findKept(ctx, ws, "", doubtful)
	if err != nil {
		return err
	}
	var small, others []*keepsake
	for _, k := range versions {
		r, found := earlier[k.source()]
		k.spare = k.spare && !found
		switch {
		case found && time.Since(r.object.Modified) < t.g.opts.History/100 && standsFor(r.object, k.live):
			k.kept = r.bytes
		case k.live.Size <= maxBundled:
			small = append(small, k)
		default:
			others = append(others, k)
		}
	}
	if len(small) < minBundled {
		small, others = nil, append(others, small...)
	}
	if err := t.copyToHistory(ctx, ws, others); err != nil {
		return err
	}
	t.check(t.bundle(ctx, ws, small))
	if err := t.wait(); err != nil {
		return err
	}
	unbundled := slices.DeleteFunc(small, func(k *keepsake) bool { return k.gone || k.refusal != nil || k.bundled() })
	t.check(t.copyToHistory(ctx, ws, unbundled))
	return t.wait()
}

// copyToHistory starts to give each version a plain copy.
func (t *transfer) copyToHistory(ctx context.Context, ws grant.Workspace, versions []*keepsake) error {
	// Only a copy in one piece takes the header along by itself.
	rebuilt := func(k *keepsake) bool { return k.live.Size > storage.MaxCopy || !t.enforced.CanCopy(k.live) }
	err := inParallel(ctx, versions, func(ctx context.Context, k *keepsake) error {
		known := k.live
		switch {
		case known.Metadata != nil:
		case rebuilt(k):
			known = storage.Object{Key: known.Key}
		case t.enforced.SurviveCopy(known):
			return nil
		}
		described, err := t.inspect(ctx, ws, known)
		if described.ETag == k.live.ETag {
			k.live = described
		}
		return k.fail(t, ws, ignore(err, storage.ErrNotFound))
	})
	if err != nil {
		return err
	}
	for _, k := range versions {
		if k.refusal != nil {
			continue
		}
		o := &target{key: historyKey(ws, k.path, k.live.ETag), content: content{{size: k.live.Size, from: &k.live}}}
		k.kept = spanOf(storage.Object{Key: o.key, Size: k.live.Size})
		if k.live.Inspected && !isPlain(k.live) {
			o.header = noting(k.live.Header, k.live.Own)
		} else if rebuilt(k) {
			o.header = k.live.Header
		}
		o.done = func(_ written, err error) error {
			k.gone = errors.Is(err, errMoved)
			return k.fail(t, ws, ignore(err, errMoved))
		}
		t.write(o)
	}
	return nil
}

// pin is what pinning a version has found out about it.
type pin struct {
	own storage.Properties
	// inspected is when own was read, if it was.
	inspected time.Time
}

// pinFresh is for how long the properties that a pin has read are taken as current. A rename is pinned and then cut, and
// would otherwise ask about each file twice.
const pinFresh = time.Minute

// withPinnedProperties returns the version, inspected if it has been already or a recent pin did that.
func (g *Gate) withPinnedProperties(ws grant.Workspace, k *keepsake) storage.Object {
	live := k.live
	if p, _ := g.writes.pinned.Get(historyLock(ws, k.path, live.ETag)); !live.Inspected && time.Since(p.inspected) < pinFresh {
		live.Own, live.Inspected = p.own, true
	}
	return live
}

// Pin copies versions to history, so that they outlast a write by anyone. If some are gone already it pins the others,
// and then fails with api.CodeStale; if the store refuses some, with api.CodeInternal.
func (g *Gate) Pin(ctx context.Context, run *Run, req api.PinRequest) error {
	return g.limitRetries("pin "+run.ID, g.pinVersions(ctx, run, req))
}

func (g *Gate) pinVersions(ctx context.Context, run *Run, req api.PinRequest) error {
	if err := checkCount(len(req.Sources), api.MaxChanges, "versions"); err != nil {
		return err
	}
	ws, names := run.Claims.Workspace, lockSet{}
	var accesses []access
	var keys []string
	for _, src := range req.Sources {
		if name := historyLock(ws, src.Path, src.Version); !isHeld(src.Version) && !names.has(name) {
			names.add(name, false)
			accesses = append(accesses, access{Action: grant.Read, Path: src.Path, Version: src.Version})
			keys = append(keys, ws.Key(src.Path))
		}
	}
	if err := g.allow(ctx, run, accesses); err != nil {
		return err
	}
	enforced, err := g.conditions(ctx, ws)
	if err != nil {
		return err
	}
	ctx, unlock, err := g.writes.keys.lock(ctx, names)
	if err != nil {
		return err
	}
	defer unlock()
	live, err := g.survey(ctx, ws.Bucket, keys)
	if err != nil {
		return err
	}
	var versions []*keepsake
	var absent []api.Source
	for i, a := range accesses {
		if o, ok := live[keys[i]]; ok && o.ETag == a.Version {
			versions = append(versions, &keepsake{path: a.Path, live: o})
		} else {
			absent = append(absent, api.Source{Path: a.Path, Version: a.Version})
		}
	}
	t := g.newTransfer(ctx, ws.Bucket, enforced, nil)
	defer t.close()
	if err := t.keep(ctx, ws, versions); err != nil {
		return err
	}
	for _, k := range versions {
		p := pin{own: k.live.Own}
		if k.live.Inspected {
			p.inspected = time.Now()
		}
		g.writes.pinned.Add(historyLock(ws, k.path, k.live.ETag), p)
		if k.gone {
			absent = append(absent, k.source())
		}
	}
	if i := slices.IndexFunc(versions, func(k *keepsake) bool { return k.refusal != nil }); i >= 0 {
		cause, hint := explainRefusal(versions[i].refusal, true)
		return &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("cannot pin %q: the store refuses to %s (%s)", versions[i].path, toKeep, cause), Hint: hint}
	}
	return g.requireHistory(ctx, ws, absent)
}

// requireHistory fails with api.CodeStale unless history has each of versions.
func (g *Gate) requireHistory(ctx context.Context, ws grant.Workspace, versions []api.Source) error {
	kept, err := g.findKept(ctx, ws, "", versions)
	if err != nil {
		return err
	}
	for _, v := range versions {
		if _, ok := kept[v]; !ok {
			return &api.Error{Code: api.CodeStale, Message: fmt.Sprintf("cannot pin %q: version %.70q no longer exists", v.Path, v.Version)}
		}
	}
	return nil
}
