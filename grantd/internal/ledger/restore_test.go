package ledger

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// The fixture is the ledger of the first release after an import, and two mints of which one was revoked.
func TestRevocationsFromSchema7GetMarkers(t *testing.T) {
	path := sqliteFile(t)
	check(t, os.WriteFile(path, unzip(t, "testdata/schema7.db.gz"), 0o600))
	f := openAt(t, path)

	agents := func(grants []Grant, err error) (names []string) {
		check(t, err)
		for _, g := range grants {
			claims, err := grant.Parse(g.Token)
			check(t, err)
			names = append(names, claims.Agent)
		}
		return slices.Sorted(slices.Values(names))
	}
	longAgo := time.Unix(1e9, 0)
	if got := agents(f.DueMarkers(t.Context(), longAgo, 10)); !slices.Equal(got, []string{"revoked", "root"}) {
		t.Errorf("markers are due for %q", got)
	}
	if got := agents(f.UsableRoots(t.Context(), longAgo)); !slices.Equal(got, []string{"live"}) {
		t.Errorf("the usable grants are those of %q", got)
	}
}
