package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/vault"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

// TestMain runs every test on SQLite, and then on PostgreSQL.
func TestMain(m *testing.M) {
	isolate.Enter()
	for _, database := range []string{"sqlite", "postgres"} {
		os.Setenv(ledgertest.Variable, database)
		if status := m.Run(); status != 0 {
			fmt.Println("the ledger was in", database)
			os.Exit(status)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*Ledger
	t    testing.TB
	path string
}

func open(t testing.TB) *fixture { return openAt(t, cmp.Or(ledgertest.Chosen(t), sqliteFile(t))) }

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "odd name?#%.db") }

func openAt(t testing.TB, source string) *fixture {
	f := &fixture{t: t, path: source}
	var err error
	f.Ledger, err = Open(t.Context(), f.path)
	check(t, err)
	f.Keys.UseVault(vault.New([32]byte{1}))
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

func (f *fixture) grant(id string, chain ...string) *grant.Claims {
	c := &grant.Claims{ID: id, Chain: chain, Workspace: grant.Workspace{Bucket: "data"}, Expires: time.Now().Add(time.Hour).Unix()}
	check(f.t, f.AddGrant(f.t.Context(), c, "token of "+id, time.Now()))
	return c
}

func (f *fixture) run(c *grant.Claims, at int64) string {
	id := api.NewID()
	check(f.t, f.StartRun(f.t.Context(), NewRun{ID: id, Claims: c}, time.Unix(at, 0)))
	return id
}

func (f *fixture) standing(run string) Standing {
	s, err := f.Standing(f.t.Context(), run)
	check(f.t, err)
	return s
}

func TestNewerFormatIsRefused(t *testing.T) {
	f := open(t)
	check(t, f.exec(t.Context(), f.db, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, TRUE)`))
	if _, err := Open(t.Context(), f.path); err == nil || !strings.Contains(err.Error(), "use a newer grantd") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheNewestKeySigns(t *testing.T) {
	f := open(t)
	check(t, errors.Join(f.Keys.Rotate(t.Context()), f.Keys.Rotate(t.Context())))
	keys, err := f.Keys.List(t.Context())
	check(t, err)
	if len(keys) != 2 || !keys[0].Public.Equal(keys[0].Private.Public()) || keys[1].Private != nil {
		t.Errorf("got %d keys, or the wrong one has its private half", len(keys))
	}
}

func TestTheFilesArePrivate(t *testing.T) {
	f := openAt(t, sqliteFile(t))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if info, err := os.Stat(f.path + suffix); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", suffix, info, err)
		}
	}
}

func TestChildThatArrivesAfterARevocationIsRevoked(t *testing.T) {
	f := open(t)
	f.grant("a")
	f.grant("b", "a")
	check(t, f.Revoke(t.Context(), "a", "first", time.Now()))
	check(t, f.Revoke(t.Context(), "a", "second", time.Now()))
	run := f.run(f.grant("c", "a", "b"), 1)
	g, err := f.Grant(t.Context(), "c")
	check(t, err)
	if g.Revoked == nil || g.Revoked.Grant != "a" || g.Revoked.By != "first" || !f.standing(run).Revoked {
		t.Errorf("got %+v", g.Revoked)
	}
}

func TestDescendantsAreBounded(t *testing.T) {
	f := open(t)
	f.grant("a")
	check(t, f.exec(t.Context(), f.db, `UPDATE grants SET delegated = $1`, MaxDescendants-1))
	f.grant("b", "a")
	if err := f.AddGrant(t.Context(), &grant.Claims{ID: "c", Chain: []string{"a", "b"}}, "", time.Now()); !errors.Is(err, ErrCondition) {
		t.Errorf("got %v", err)
	}
}

func TestAmendmentOfAnOldTokenIsRefused(t *testing.T) {
	f := open(t)
	a := &Amendment{Claims: f.grant("a"), Old: "token of a", New: "wider"}
	check(t, f.Amend(t.Context(), a))
	if err := f.Amend(t.Context(), a); !errors.Is(err, ErrCondition) {
		t.Errorf("got %v", err)
	}
}

func TestLongLogIsMergedByTime(t *testing.T) {
	f, ctx := open(t), t.Context()
	const n = 2*batchSize + 1
	node := make([]receipt.Event, n)
	for i := range node {
		node[i].Seq = int64(i + 1)
	}
	node[n-1].Time = time.Now().Add(time.Hour)
	check(t, f.Append(ctx, "run", make([]receipt.Event, n)))
	check(t, f.Append(ctx, "other", make([]receipt.Event, 1)))
	check(t, f.Append(ctx, "run", make([]receipt.Event, 1)))
	check(t, f.Report(ctx, "run", node[:10]))
	check(t, f.Report(ctx, "run", node[5:]))

	var got, want []string
	add := func(list *[]string, w receipt.Witness, from, to int64) {
		for seq := from; seq <= to; seq++ {
			*list = append(*list, fmt.Sprint(w, seq))
		}
	}
	check(t, f.Events(ctx, "run", func(e receipt.Event) error {
		add(&got, e.Witness, e.Seq, e.Seq)
		return nil
	}))
	add(&want, receipt.Node, 1, n-1)
	add(&want, receipt.Grantd, 1, n+1)
	add(&want, receipt.Node, n, n)
	if !slices.Equal(got, want) {
		t.Errorf("got %d events in the wrong order, want %d", len(got), len(want))
	}
}

func TestStanding(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	early := f.run(c, 1)
	check(t, f.FinishRun(ctx, early, receipt.Exit{}, time.Unix(2, 0)))
	run := f.run(c, 3)
	for _, reason := range []string{"", "first", "second"} {
		check(t, f.Record(ctx, run, &CutRecord{Holding: reason}))
	}
	if s := f.standing(run); s != (Standing{Known: true, Open: true, Holding: "first"}) {
		t.Errorf("alone: %+v", s)
	}
	brief := f.run(c, 4)
	open := f.standing(run).Overlapped
	check(t, f.FinishRun(ctx, brief, receipt.Exit{}, time.Unix(5, 0)))
	if !open || !f.standing(run).Overlapped || f.standing(brief).Open || f.standing("none").Known {
		t.Error("another run's start or end is not reflected")
	}
}

func TestPruneKeepsWhatRecoveryNeeds(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	done, unpublished, running := f.run(c, 1), f.run(c, 1), f.run(c, 1)
	for _, run := range []string{done, unpublished, running} {
		check(t, f.Record(ctx, run, &CutRecord{Cut: "cut", Progress: Progress{Finished: true}, Changed: []string{"x"}}))
	}
	check(t, f.FinishRun(ctx, done, receipt.Exit{}, time.Unix(2, 0)))
	check(t, f.FinishRun(ctx, unpublished, receipt.Exit{Unpublished: true}, time.Unix(2, 0)))
	check(t, f.Amend(ctx, &Amendment{Claims: c, Old: "token of a", New: "wider"}))
	check(t, f.Prune(ctx, time.Now().Add(time.Minute)))

	for run, kept := range map[string]bool{done: false, unpublished: true, running: true} {
		if p, err := f.Progress(ctx, run, "cut"); err != nil || p.Finished != kept {
			t.Errorf("got %+v, %v; want it kept: %v", p, err, kept)
		}
	}
	record, err := f.Run(ctx, running)
	check(t, err)
	last, err := f.LastNotice(ctx)
	check(t, err)
	if notices, next, err := f.Notices(ctx, record, 0); err != nil || len(notices) != 1 || notices[0].Kind != api.NoticeGrant || next != last {
		t.Errorf("got %+v, %d, %v", notices, next, err)
	}
}

func TestWritesAreASet(t *testing.T) {
	f, ctx := open(t), t.Context()
	run := f.run(f.grant("a"), 1)
	record := &CutRecord{Writes: []Write{{Path: "out/a", Version: "1", Unlisted: true}, {Path: "b", Version: "1"}}}
	check(t, errors.Join(f.Record(ctx, run, record), f.Record(ctx, run, record)))
	owned, err := f.Owned(ctx, run)
	check(t, err)
	wrote, err := f.Wrote(ctx, run, []api.Source{{Path: "b", Version: "1"}, {Path: "b", Version: "2"}})
	check(t, err)
	if !slices.Equal(owned, []api.Source{{Path: "out/a", Version: "1"}}) || !slices.Equal(wrote, []bool{true, false}) {
		t.Errorf("owned %v, wrote %v", owned, wrote)
	}
}

func BenchmarkRecordCutOf1000(b *testing.B) {
	f := open(b)
	c := f.grant("a")
	record := &CutRecord{Cut: "cut"}
	for i := range 1000 {
		path, version := fmt.Sprintf("src/package/file%d.go", i), strings.Repeat("0", 32)
		record.Writes, record.Changed = append(record.Writes, Write{Path: path, Version: version}), append(record.Changed, path)
		record.Events = append(record.Events, receipt.Event{Kind: receipt.Published, Path: path, Version: version})
		record.Progress.Results = append(record.Progress.Results, api.Result{Outcome: api.Published, Version: version})
	}
	for b.Loop() {
		check(b, f.Record(b.Context(), f.run(c, 1), record))
	}
}

func TestOnlyAWorkspaceThatNeverTookAnythingIsForsaken(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	first, second := f.run(c, 1), f.run(c, 2)
	expect := func(unsealed int64, workspaces int) {
		t.Helper()
		census, err := f.Census(ctx, time.Now())
		check(t, err)
		known, err := f.Workspaces(ctx)
		check(t, err)
		if census.Unsealed != unsealed || len(known) != workspaces {
			t.Errorf("%d receipts are due in %v, want %d in %d", census.Unsealed, known, unsealed, workspaces)
		}
	}
	for _, run := range []string{first, second} {
		check(t, errors.Join(f.FinishRun(ctx, run, receipt.Exit{}, time.Now()), f.Receipts.GiveUp(ctx, run)))
	}
	expect(0, 0)

	// The rights have been fixed, and a node publishes what it had kept.
	check(t, f.Record(ctx, first, &CutRecord{
		Cut: "c", Writes: []Write{{Path: "f", Version: "v"}}, Events: []receipt.Event{{Kind: receipt.Published, Path: "f"}},
	}))
	if err := f.Receipts.GiveUp(ctx, first); !errors.Is(err, ErrCondition) {
		t.Errorf("forsaking a run that has published: %v", err)
	}
	expect(1, 1)
}

func TestARestoreEndsTheGraceOfAGrantThatHasJustExpired(t *testing.T) {
	f := open(t)
	c := f.grant("a")
	run := f.run(c, 1)
	check(t, f.Keys.Ensure(t.Context()))
	_, err := f.Restored(t.Context(), "admin", c.Expiry().Add(receipt.PublishGrace-time.Second))
	check(t, err)
	if !f.standing(run).Revoked {
		t.Error("the run may still publish")
	}
}
