package session

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func TestLinksAndSessionsEnd(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, now, file := t.Context(), time.Now(), filepath.Join(t.TempDir(), "policy.yaml")
	l, err := ledger.Open(ctx, cmp.Or(ledgertest.Chosen(t), filepath.Join(t.TempDir(), "ledger.db")))
	check(err)
	defer l.Close()
	check(os.WriteFile(file, []byte(`issuers: [{url: "https://login.test", audience: a, prefix: "corp:"}]`), 0o600))
	policy, err := auth.Load(file)
	check(err)
	present, clock := func() *auth.Policy { return policy }, func() time.Time { return now }
	local, remote := Local(l, present, clock), Remote(l, present, clock)
	user := auth.Holder{Identity: auth.Identity{Name: "user"}}
	member := auth.Holder{Identity: auth.Identity{Name: "corp:user"}, Issuer: "https://login.test"}
	begin := func(s *Store, h auth.Holder) (lasts func() bool) {
		secret, err := s.Begin(ctx, h)
		check(err)
		return func() bool {
			_, err := s.Identify(ctx, secret)
			if !errors.Is(err, ErrUnknown) {
				check(err)
			}
			return err == nil
		}
	}

	secret, _, err := local.NewLink(ctx, user)
	check(err)
	own, issued := begin(local, user), begin(remote, member)
	now = now.Add(linkLifetime)
	if _, err := local.Redeem(ctx, secret); err == nil || !own() || !issued() {
		t.Errorf("once a link has expired, redeeming it gives %v, and the sessions last: %t, %t", err, own(), issued())
	}
	now = now.Add(issuerLifetime)
	if !own() || issued() {
		t.Error("only an issuer's session should have ended")
	}
	now = now.Add(lifetime)
	if own() {
		t.Error("a session outlasts its lifetime")
	}
	if begin(remote, user)() {
		t.Error("a local user has a session at the remote site")
	}

	oldest, others := begin(local, user), begin(remote, member)
	for range ledger.MaxSignIns {
		now = now.Add(time.Millisecond)
		own = begin(local, user)
	}
	if oldest() || !own() || !others() {
		t.Errorf("past the limit, the oldest, the newest and another's session last: %t, %t, %t", oldest(), own(), others())
	}
	policy, err = auth.Load("")
	check(err)
	if others() {
		t.Error("a session outlasts its issuer's place in the policy")
	}
}
