package ledger

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"database/sql"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/vault"
)

func unzip(t *testing.T, name string) []byte {
	t.Helper()
	file, err := os.Open(name)
	check(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	check(t, err)
	data, err := io.ReadAll(unzipped)
	check(t, err)
	return data
}

// firstRelease returns a ledger that the first release wrote, with a live grant, and its signing key's seed in hex.
func firstRelease(t *testing.T) (source, seed string) {
	t.Helper()
	source = ledgertest.Chosen(t)
	driver, script := "pgx", string(unzip(t, "testdata/schema7.sql.gz"))+"ANALYZE; SET search_path = public"
	if source == "" {
		source = t.TempDir() + "/ledger.db"
		check(t, os.WriteFile(source, unzip(t, "testdata/schema7.db.gz"), 0o600))
		// This leaves the seed in a free page and, while the connection is open, in the write-ahead log.
		driver, script = "sqlite", `PRAGMA journal_mode = wal; CREATE TABLE copies AS SELECT seed FROM signing_keys, grants a, grants b, grants c,
			grants d, grants e, grants f; DROP TABLE copies`
	}
	db, err := sql.Open(driver, source)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	_, err = db.ExecContext(t.Context(), script)
	check(t, err)
	check(t, db.QueryRowContext(t.Context(), `SELECT seed FROM signing_keys WHERE seed <> ''`).Scan(&seed))
	return source, seed
}

// stored returns what a thief of the database's files, or a reader of its tables, would have of the keys.
func (f *fixture) stored() (content []byte) {
	ctx := f.t.Context()
	if f.db.shared {
		_, err := f.db.ExecContext(ctx, `CHECKPOINT`)
		check(f.t, err)
		check(f.t, f.db.QueryRowContext(ctx, `SELECT pg_read_binary_file(pg_relation_filepath('signing_keys')) ||
			convert_to(COALESCE((SELECT string_agg(s::text, '') FROM pg_stats s WHERE tablename = 'signing_keys'), ''), 'UTF8')`).Scan(&content))
		return content
	}
	for _, suffix := range []string{"", "-wal"} {
		data, err := os.ReadFile(f.path + suffix)
		check(f.t, err)
		content = append(content, data...)
	}
	return content
}

func TestAnEarlierLedgersKeyIsEncryptedAndScrubbed(t *testing.T) {
	source, seed := firstRelease(t)
	ctx, f := t.Context(), openAt(t, source)
	if !bytes.Contains(f.stored(), []byte(seed)) {
		t.Fatal("the seed was not there to begin with")
	}
	check(t, f.Keys.Ensure(ctx))
	// The scrub is left to the next start, as after a crash.
	next := openAt(t, source)
	check(t, errors.Join(next.Keys.Ensure(ctx), next.Keys.Scrub(ctx)))
	if bytes.Contains(next.stored(), []byte(seed)) {
		t.Error("the seed is still there")
	}

	keys, err := next.Keys.List(ctx)
	check(t, err)
	if got := hex.EncodeToString(keys[0].Private.Seed()); got != seed {
		t.Errorf("the seed is now %s", got)
	}
	live, err := next.UsableRoots(ctx, time.Unix(1e9, 0))
	check(t, err)
	claims, err := grant.Parse(live[0].Token)
	check(t, err)
	if again, err := grant.NewSigner(keys[0].Private).Sign(claims); err != nil || again != live[0].Token {
		t.Errorf("the key signs the stored grant differently (%v)", err)
	}
}

func TestTheSigningKeyIsUselessWithoutTheVault(t *testing.T) {
	ctx, f := t.Context(), open(t)
	check(t, errors.Join(f.Keys.Ensure(ctx), f.Keys.Rotate(ctx)))
	keys, err := f.Keys.List(ctx)
	check(t, err)
	seed, stored := keys[0].Private.Seed(), f.stored()
	if !bytes.Contains(stored, []byte(hex.EncodeToString(keys[0].Public))) || bytes.Contains(stored, seed) || bytes.Contains(stored, []byte(hex.EncodeToString(seed))) {
		t.Error("the ledger holds the seed, or not even the public key")
	}

	thief := openAt(t, f.path)
	thief.Keys.UseVault(vault.New([32]byte{2}))
	if err := thief.Keys.Ensure(ctx); !errors.Is(err, vault.ErrKey) {
		t.Errorf("with another key: %v", err)
	}
	other := hex.EncodeToString(make([]byte, ed25519.PublicKeySize))
	check(t, f.exec(ctx, f.db, `UPDATE signing_keys SET public_key = $1`, other))
	if _, err := f.Keys.List(ctx); !errors.Is(err, vault.ErrKey) {
		t.Errorf("with another public half: %v", err)
	}
}
