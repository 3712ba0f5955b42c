package rollback

import (
	"context"
	"crypto/ed25519"
	"errors"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// markerDir has an object for each revoked grant, named by its id, that holds grantd's signature.
	markerDir = grant.Reserved + "/revoked/1/"
	// markTimeout is how long the reply to a revocation waits for its marker. The revocation is in force at once.
	markTimeout = 500 * time.Millisecond
	// maxRetryPause bounds the pause before a marker is tried again, which grows with the age of its revocation.
	maxRetryPause = 10 * time.Minute
)

func signed(id string) []byte { return []byte("grantfs revoked grant " + id) }

// Revoked keeps evidence of a revocation that the ledger has just taken. Tend makes up for any failure.
func (g *Guard) Revoked(ctx context.Context, claims *grant.Claims) {
	// A stamp is renewed only if the ledger can be written, and the ledger then has the revocation itself.
	if g.Stamp(ctx) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), markTimeout)
	defer cancel()
	_ = g.mark(ctx, claims)
}

// Tend stores the markers that are missing, and deletes those of grants that have run out.
func (g *Guard) Tend(ctx context.Context, now time.Time) error {
	const page = 256
	for {
		due, err := g.ledger.DueMarkers(ctx, now, page)
		if err != nil {
			return err
		}
		var group errgroup.Group
		group.SetLimit(requestsAtOnce)
		for _, revoked := range due {
			group.Go(func() error { return g.updateMarker(ctx, revoked, now) })
		}
		if err := group.Wait(); err != nil || len(due) < page {
			return err
		}
	}
}

func (g *Guard) updateMarker(ctx context.Context, revoked ledger.Grant, now time.Time) error {
	claims, err := grant.Parse(revoked.Token)
	if err != nil {
		return err
	}
	if now.Before(neededUntil(claims)) {
		err = g.mark(ctx, claims)
	} else {
		ws := claims.Workspace
		err = g.store.Delete(ctx, ws.Bucket, storage.Object{Key: ws.Key(markerDir + claims.ID)})
		if err == nil || storage.Barred(err) {
			return g.ledger.DropMarker(ctx, claims.ID)
		}
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	pause := min(time.Second+now.Sub(revoked.Revoked.Time), maxRetryPause)
	g.log.Warn("cannot update a revocation's marker in the bucket yet", "grant", claims.ID, "retry_in", pause, "error", err)
	return g.ledger.PostponeMarker(ctx, claims.ID, time.Now().Add(pause))
}

func neededUntil(claims *grant.Claims) time.Time { return claims.Expiry().Add(receipt.PublishGrace) }

func (g *Guard) mark(ctx context.Context, claims *grant.Claims) error {
	keys, err := g.ledger.Keys.List(ctx)
	if err != nil {
		return err
	}
	ws, signature := claims.Workspace, ed25519.Sign(keys[0].Private, signed(claims.ID))
	if _, err := g.store.Put(ctx, ws.Bucket, ws.Key(markerDir+claims.ID), signature, storage.Header{}, storage.Condition{}); err != nil {
		return err
	}
	return g.ledger.PostponeMarker(ctx, claims.ID, neededUntil(claims))
}

// compare revokes the grants that have a marker and that the ledger has as usable. It asks the ledger after the store, so another
// replica's revocation cannot look like one that was lost.
func (g *Guard) compare(ctx context.Context, ws grant.Workspace) error {
	return g.store.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(markerDir)}, func(page storage.Page) error {
		markers := map[string]storage.Object{}
		ids := []string{}
		for _, o := range page.Objects {
			if id := path.Base(o.Key); o.Size == ed25519.SignatureSize && grant.CheckPath(id) == nil {
				markers[id] = o
				ids = append(ids, id)
			}
		}
		revived, err := g.ledger.Usable(ctx, ids, time.Now())
		if err != nil {
			return err
		}
		for _, usable := range revived {
			claims, err := grant.Parse(usable.Token)
			if err == nil && claims.Workspace == ws {
				err = g.revokeAgain(ctx, claims, markers[claims.ID])
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// revokeAgain ends every grant if grantd signed the marker. Whoever can write to one bucket must not be able to do that,
// so any other marker, such as one signed after the key was rotated, ends only its own grant.
func (g *Guard) revokeAgain(ctx context.Context, claims *grant.Claims, marker storage.Object) error {
	signature := make([]byte, marker.Size)
	keys, keysErr := g.ledger.Keys.List(ctx)
	if err := errors.Join(keysErr, g.store.Get(ctx, claims.Workspace.Bucket, marker.Key, "", 0, signature)); err != nil {
		return err
	}
	if slices.ContainsFunc(keys, func(k ledger.Key) bool { return ed25519.Verify(k.Public, signed(claims.ID), signature) }) {
		return g.restored(ctx, claims.ID, "the bucket says that grant "+claims.ID+" was revoked")
	}
	g.log.Error("revoking a grant that the bucket marks as revoked, under an unknown key; if the ledger is from a backup, run `grantd restored`",
		"grant", claims.ID)
	return g.ledger.Revoke(ctx, claims.ID, revoker, time.Now())
}
