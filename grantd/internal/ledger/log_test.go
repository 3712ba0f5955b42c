package ledger

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestTheLogIsBoundedAndKeepsEveryChange(t *testing.T) {
	f := open(t)
	run := f.run(f.grant("a"), 1)
	const room, tries = 3, 50
	for _, kind := range []receipt.Kind{receipt.Refused, receipt.Served} {
		check(t, f.exec(t.Context(), f.db, `INSERT INTO listed VALUES ($1, $2, $3)`, run, kind, kind.Limit()-room))
	}
	for i := range tries {
		path := fmt.Sprint(i)
		check(t, f.Append(t.Context(), run, []receipt.Event{
			{Kind: receipt.Refused, Path: path}, {Kind: receipt.Served, Path: path},
			{Kind: receipt.Published, Path: "same"}, {Kind: receipt.Secret, Target: "same"},
		}))
	}
	check(t, f.FinishRun(t.Context(), run, receipt.Exit{}, time.Now()))
	listed, counted := map[receipt.Kind]int{}, map[receipt.Kind]int64{}
	check(t, f.Events(t.Context(), run, func(e receipt.Event) error {
		listed[e.Kind]++
		counted[e.Kind] += 1 + e.Repeats
		return nil
	}))
	for kind, want := range map[receipt.Kind]int{receipt.Refused: room + 2, receipt.Served: room + 2, receipt.Published: tries, receipt.Secret: 2} {
		if listed[kind] != want || counted[kind] != tries {
			t.Errorf("%d %s events count %d; want %d that count %d", listed[kind], kind, counted[kind], want, tries)
		}
	}
}

func TestNewsDuringSealingMakesAnotherEditionDue(t *testing.T) {
	f := open(t)
	run := f.run(f.grant("a"), 1)
	check(t, f.FinishRun(t.Context(), run, receipt.Exit{}, time.Now()))
	for edition, wantStored := range []int{0, 2} {
		r, err := f.Receipts.Draft(t.Context(), run)
		check(t, err)
		if edition == 0 {
			check(t, f.Append(t.Context(), run, []receipt.Event{{Kind: receipt.Applied, Path: "a"}}))
		}
		check(t, f.Receipts.Sealed(t.Context(), run, r.Edition))
		if stored, err := f.Receipts.Edition(t.Context(), run); err != nil || r.Edition != edition+1 || stored != wantStored {
			t.Errorf("after sealing edition %d the ledger calls %d up to date: %v", r.Edition, stored, err)
		}
	}
}

// plan returns how the database would carry out a query.
func (f *fixture) plan(query string, args []any) string {
	explain, columns := "EXPLAIN QUERY PLAN ", []any{new(int), new(int), new(int)}
	if f.db.shared {
		explain, columns = "EXPLAIN ", nil
	}
	plan, err := all(f.t.Context(), f.db, func(rows *sql.Rows, step *string) error {
		return rows.Scan(append(columns, step)...)
	}, explain+query, args...)
	check(f.t, err)
	return strings.Join(plan, "\n")
}

func TestEachFilterUsesAnIndex(t *testing.T) {
	f := open(t)
	scan := "SCAN"
	if f.db.shared {
		scan = "Seq Scan"
	}
	// The hashes of the logs that have moved are the one thing that a search goes through.
	hashes := regexp.MustCompile(scan + `( on)? moved_logs`)
	for _, filter := range []api.RunFilter{
		{Path: "x"}, {Grant: "a"}, {Agent: "x"}, {User: "x"}, {Node: "x"}, {Pod: "x"}, {Container: "x"},
		{State: api.StateLost}, {Since: time.Now()}, {Until: time.Now()}, {Review: api.ReviewHeld}, {},
	} {
		if text := f.plan(runsQuery(Viewer{Name: "alice"}, filter)); strings.Contains(hashes.ReplaceAllString(text, ""), scan) {
			t.Errorf("%+v:\n%s", filter, text)
		}
	}
}

func TestAListReadsOnlyWhatItShows(t *testing.T) {
	f := openAt(t, sqliteFile(t)) // PostgreSQL plans by the sizes of its tables
	admin, alice := Viewer{All: true}, Viewer{Name: "alice"}
	for _, c := range [][2]string{
		{f.plan(runsQuery(admin, api.RunFilter{})), "runs_by_age"},
		{f.plan(runsQuery(admin, api.RunFilter{Review: api.ReviewHeld})), "runs_by_review"},
		{f.plan(runsQuery(admin, api.RunFilter{Agent: "x"})), "run_lists"},
		{f.plan(runsQuery(admin, api.RunFilter{User: "x"})), "run_lists"},
		{f.plan(runsQuery(alice, api.RunFilter{})), "run_lists"},
		{f.plan(lastRunQuery(admin)), "runs_notable"},
		{f.plan(lastRunQuery(alice)), "run_lists"},
		{f.plan(selectLiveGrants, []any{"", true, 1, 0}), "grants_unrevoked"},
		{f.plan(selectContainersRun, []any{"", "", ""}), "sqlite_autoindex_runs"},
		{f.plan(selectRecentRuns, []any{"", "", 1}), "sqlite_autoindex_runs"},
	} {
		if first, _, _ := strings.Cut(c[0], "\n"); !strings.Contains(first, c[1]) {
			t.Errorf("the plan does not start with %s:\n%s", c[1], c[0])
		}
	}
}

// BenchmarkAppend reports what one event costs, alone and in the batches in which a tree's files come.
func BenchmarkAppend(b *testing.B) {
	for _, kind := range []receipt.Kind{receipt.Served, receipt.Published} {
		for _, size := range []int{1, 200} {
			b.Run(fmt.Sprint(kind, "-", size), func(b *testing.B) {
				f := open(b)
				run, events := f.run(f.grant("a"), 1), make([]receipt.Event, size)
				for n := 0; b.Loop(); n++ {
					for i := range events {
						events[i] = receipt.Event{Kind: kind, Path: fmt.Sprint("src/package", n, "/file", i), Version: strings.Repeat("0", 32)}
					}
					check(b, f.Append(b.Context(), run, events))
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/event")
			})
		}
	}
}
