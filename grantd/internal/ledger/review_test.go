package ledger

import (
	"cmp"
	"database/sql"
	"io/fs"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func heldEvent(path string) receipt.Event {
	return receipt.Event{Kind: receipt.Held, Action: grant.Write, Path: path}
}

func (f *fixture) wantReview(run string, want api.Review) {
	f.t.Helper()
	r, err := f.Run(f.t.Context(), run)
	check(f.t, err)
	if r.Review != want {
		f.t.Errorf("the review of run %s is %q, want %q", run, r.Review, want)
	}
}

func TestReviewOfRunsFromTheFirstRelease(t *testing.T) {
	const lastReleased = 7 // the last migration of commit 43ae69d
	source, driver, dialect := cmp.Or(ledgertest.Chosen(t), t.TempDir()+"/ledger.db"), "sqlite", goose.DialectSQLite3
	if IsURL(source) {
		driver, dialect = "pgx", goose.DialectPostgres
	}
	db, err := sql.Open(driver, source)
	check(t, err)
	defer db.Close()
	files, err := fs.Sub(migrations, "migrations")
	check(t, err)
	provider, err := goose.NewProvider(dialect, db, files)
	check(t, err)
	_, err = provider.UpTo(t.Context(), lastReleased)
	check(t, err)
	exec := func(query string, args ...any) {
		_, err := db.ExecContext(t.Context(), query, args...)
		check(t, err)
	}
	exec(`INSERT INTO grants (id, token, user_name, agent, created, expires) VALUES ('g', '', '', '', 0, 0)`)
	logs := map[api.Review][]receipt.Event{
		"":                  {{Kind: receipt.Held, Action: receipt.Capture, Path: "outputs/rootfs/manifest.json"}},
		api.ReviewHeld:      {heldEvent("a"), {Kind: receipt.Applied, Path: "a"}, heldEvent("a")},
		api.ReviewApplied:   {heldEvent("a"), heldEvent("b"), {Kind: receipt.Applied, Path: "a"}, {Kind: receipt.Discarded, Path: "b"}},
		api.ReviewDiscarded: {heldEvent("a"), {Kind: receipt.Discarded, Path: "a"}},
		api.ReviewResumed:   {heldEvent("a"), {Kind: receipt.Resumed, Path: "a"}},
	}
	for review, events := range logs {
		exec(`INSERT INTO runs (id, grant_id, caller, workspace, node, pod, parent, follows, info, implicit, notable, viewing, state,
			started, seen, first_notice) VALUES ($1, 'g', '', 's3://data', '', '', '', '', '{}', FALSE, TRUE, FALSE, 'finished', 0, 0, 0)`, "run"+review)
		for i := range events {
			exec(`INSERT INTO events (run_id, witness, last_seq, batch) VALUES ($1, 'grantd', $2, $3)`, "run"+review, i+1, asJSON{events[i : i+1]})
		}
	}

	f := openAt(t, source)
	for review := range logs {
		f.wantReview("run"+string(review), review)
	}
	if last, err := f.LastNotice(t.Context()); last != 0 || err != nil {
		t.Errorf("the upgrade gave %d notices: %v", last, err)
	}
}

func TestADecisionThatWasNeverLoggedIsMadeUpFor(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	run := f.run(c, 1)
	check(t, f.Append(ctx, run, []receipt.Event{heldEvent("a")}))
	check(t, f.HoldsNothing(ctx, grant.Workspace{Bucket: "other"}, run))
	f.wantReview(run, api.ReviewHeld)
	check(t, f.HoldsNothing(ctx, c.Workspace, run))
	f.wantReview(run, "")
}

func TestALowBudgetIsToldOnceAndNotForReservations(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	c.Budget, c.Rate = 1000, 100
	run, told := f.run(c, 1), 0
	call := func(cost int64) receipt.Event {
		return receipt.Event{Kind: receipt.Model, Call: &receipt.Call{Cost: cost}}
	}
	for _, step := range []struct{ reserved, cost, told int64 }{{900, 100, 0}, {900, 699, 0}, {200, 1, 1}, {200, 150, 1}} {
		r, err := f.Calls.Reserve(ctx, run, c, call(step.reserved), time.Now())
		check(t, err)
		check(t, f.Calls.Settle(ctx, r, call(step.cost)))
		check(t, f.db.QueryRowContext(ctx, `SELECT COUNT(*) FROM notices WHERE kind = 'budget' AND subject = 'a'`).Scan(&told))
		if int64(told) != step.told {
			t.Fatalf("%d notices after the step %+v", told, step)
		}
	}
}

// BenchmarkListHeld lists the few runs that wait among 100,000, all of which are newer.
func BenchmarkListHeld(b *testing.B) {
	f, ctx := open(b), b.Context()
	c := f.grant("a")
	for i := range int64(50) {
		check(b, f.Append(ctx, f.run(c, i), []receipt.Event{heldEvent("a")}))
	}
	check(b, f.exec(ctx, f.db, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
		INSERT INTO runs (id, grant_id, caller, workspace, node, pod, parent, follows, info, implicit, notable, viewing, state, started, seen, first_notice)
		SELECT 'r' || i, 'a', '', 's3://data', '', '', '', '', '{}', FALSE, TRUE, FALSE, 'finished', $1 + CAST(i AS BIGINT), 0, 0 FROM n`, time.Now().UnixNano()))
	for b.Loop() {
		if runs, err := f.Runs(ctx, Viewer{All: true}, api.RunFilter{Review: api.ReviewHeld, Limit: 50}); err != nil || len(runs) != 50 {
			b.Fatal(len(runs), err)
		}
	}
}
