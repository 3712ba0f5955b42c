package history

import (
	"context"
	"fmt"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// pinFresh is for how long the properties that a pin has read are taken as current. A rename is pinned and then cut, and
// would otherwise ask about each file twice.
const pinFresh = time.Minute

// pin is what pinning a version has found out about it.
type pin struct {
	own storage.Properties
	// inspected is when own was read, or zero.
	inspected time.Time
}

// WithPinnedProperties returns the version's object, with its properties if a recent pin has read them.
func (h *History) WithPinnedProperties(ws grant.Workspace, v Version) storage.Object {
	o := v.Object
	if p, _ := h.pins.Get(LockName(ws, v.Path, o.ETag)); !o.Inspected && time.Since(p.inspected) < pinFresh {
		o.Own, o.Inspected = p.own, true
	}
	return o
}

// Pin keeps distinct versions for a run, so that they outlast a write by anyone. If some are gone already it pins the
// others, and then fails with api.CodeStale; if the store refuses some, with api.CodeInternal.
func (h *History) Pin(ctx context.Context, ws grant.Workspace, run string, sources []api.Source) error {
	names := lock.Set{}
	var keys []string
	for _, src := range sources {
		names.Add(LockName(ws, src.Path, src.Version), false)
		names.Add(pinLock(ws, src.Path), false)
		keys = append(keys, ws.Key(src.Path))
	}
	enforced, err := h.Objects.Conditions(ctx, ws)
	if err != nil {
		return err
	}
	ctx, unlock, err := h.Locks.Keys.Lock(ctx, names)
	if err != nil {
		return err
	}
	defer unlock()
	live, err := h.Objects.Find(ctx, ws.Bucket, keys)
	if err != nil {
		return err
	}
	wrote, err := h.Ledger.Wrote(ctx, run, sources)
	if err != nil {
		return err
	}
	var present []Version
	var absent []api.Source
	for i, src := range sources {
		switch o, ok := live[keys[i]]; {
		case !ok || o.ETag != src.Version:
			absent = append(absent, src)
		case wrote[i]:
			present = append(present, Version{Path: src.Path, Object: o, Writer: run})
		default:
			present = append(present, Version{Path: src.Path, Object: o})
		}
	}
	t := h.Objects.NewTransfer(ctx, ws, enforced, nil)
	defer t.Close()
	kept, err := h.Keep(ctx, t, present)
	if err != nil {
		return err
	}
	var refused error
	for _, k := range kept {
		p := pin{own: k.Object.Own}
		if k.Object.Inspected {
			p.inspected = time.Now()
		}
		h.pins.Add(LockName(ws, k.Path, k.Object.ETag), p)
		if k.Gone {
			absent = append(absent, k.source())
		}
		if k.Refusal != nil && refused == nil {
			cause, hint := objects.ExplainRefusal(k.Refusal, true)
			message := fmt.Sprintf("cannot pin %q: the store refuses to copy this file to history (%s)", k.Path, cause)
			refused = &api.Error{Code: api.CodeInternal, Message: message, Hint: hint}
		}
	}
	if refused != nil {
		return refused
	}
	return h.require(ctx, ws, absent)
}

// require fails with api.CodeStale unless history has each of versions. Those that it has are no longer interim.
func (h *History) require(ctx context.Context, ws grant.Workspace, versions []api.Source) error {
	copies, err := h.findAnywhere(ctx, ws, "", versions)
	if err != nil {
		return err
	}
	var names []string
	for v := range copies {
		names = append(names, nameOf(v))
	}
	if err := h.Ledger.DropInterims(ctx, ws, names); err != nil {
		return err
	}
	for _, v := range versions {
		if _, ok := copies[v]; !ok {
			return &api.Error{Code: api.CodeStale, Message: fmt.Sprintf("cannot pin %q: version %.70q no longer exists", v.Path, v.Version)}
		}
	}
	return nil
}
