package rollback

import (
	"cmp"
	"crypto/ed25519"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/grantd/internal/vault"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMarkerLastsAsLongAsItsGrantCouldPublish(t *testing.T) {
	ctx, srv, now := t.Context(), storagetest.Start(t), time.Now()
	l, err := ledger.Open(ctx, cmp.Or(ledgertest.Chosen(t), filepath.Join(t.TempDir(), "ledger.db")))
	check(t, err)
	defer l.Close()
	l.Keys.UseVault(vault.New([32]byte{1}))
	check(t, l.Keys.Ensure(ctx))
	ws := grant.Workspace{Bucket: "markers", Prefix: "team"}
	mint := func() *grant.Claims {
		claims, _, err := grant.Scope{Read: []string{"**"}}.Root(ws, "user", "agent", now)
		check(t, err)
		token, err := grant.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))).Sign(claims)
		check(t, err)
		check(t, l.AddGrant(ctx, claims, token, now))
		return claims
	}
	revoked := mint()
	check(t, l.Revoke(ctx, revoked.ID, "admin", now))
	check(t, l.Release(ctx, mint().ID, "user", now))

	guard, end := New(l, srv.Store, nil, slog.Default()), revoked.Expiry().Add(receipt.PublishGrace)
	for _, c := range []struct {
		at                time.Time
		markers, requests int
	}{{now, 1, 1}, {end.Add(-time.Second), 1, 0}, {end, 0, 1}, {end.Add(time.Hour), 0, 0}} {
		srv.Keys(t, ws.Bucket, "") // creates the bucket
		srv.Proxy.Forget()
		check(t, guard.Tend(ctx, c.at))
		if keys := srv.Keys(t, ws.Bucket, ws.Key(markerDir)); len(keys) != c.markers || srv.Proxy.Count() != c.requests {
			t.Errorf("%v after the revocation the markers are %q, after the requests %v", c.at.Sub(now), keys, srv.Proxy.Requests())
		}
	}
}
