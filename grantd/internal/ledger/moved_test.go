package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// bucket stands in for the store, by run or by name.
type bucket map[string][]byte

func (b bucket) Receipt(_ context.Context, _ grant.Workspace, run string, _ int) (*receipt.Spooled, error) {
	return receipt.Spool("", func(w io.Writer) error {
		_, err := w.Write(b[run])
		return err
	})
}

func (b bucket) KeepEffects(_ context.Context, _ grant.Workspace, _, name string, data []byte) error {
	b[name] = data
	return nil
}

func (b bucket) Effects(_ context.Context, _ grant.Workspace, _, name string) ([]byte, error) {
	return b[name], nil
}

// runOf returns a finished run that has published that many files, and whose receipt the bucket has.
func (f *fixture) runOf(c *grant.Claims, files int) *Run {
	ctx, id := f.t.Context(), f.run(c, time.Now().Unix())
	r := &CutRecord{Cut: "cut", Holder: id, Progress: Progress{Results: make([]api.Result, files)}}
	for i := range files {
		path, version := fmt.Sprintf("%s/package%d/file%d.js", id, i/20, i), api.NewID()
		r.Writes = append(r.Writes, Write{Path: path, Version: version, Unlisted: true})
		r.Events = append(r.Events, receipt.Event{Kind: receipt.Published, Action: grant.Write, Path: path, Version: version})
		r.Effects = append(r.Effects, Effect{Effect: api.Effect{Path: path, After: &api.Entry{Path: path, Version: version}}})
	}
	check(f.t, errors.Join(f.Record(ctx, id, r), f.FinishRun(ctx, id, receipt.Exit{}, time.Now())))
	draft, err := f.Receipts.Draft(ctx, id)
	check(f.t, err)
	whole, err := draft.Load()
	check(f.t, err)
	whole.Version = receipt.Version
	f.Bucket.(bucket)[id], err = json.Marshal(whole)
	check(f.t, errors.Join(err, f.Receipts.Sealed(ctx, id, draft.Edition)))
	run, err := f.Run(ctx, id)
	check(f.t, err)
	return run
}

func (f *fixture) moveAll() (failure error) {
	ctx, now := f.t.Context(), time.Now()
	groups, err := f.EffectsToMove(ctx, now)
	check(f.t, err)
	for _, g := range groups {
		check(f.t, f.MoveEffects(ctx, g, now))
	}
	runs, err := f.LogsToMove(ctx, now, nil, 100)
	check(f.t, err)
	for _, r := range runs {
		sealed, err := f.Bucket.Receipt(ctx, r.Workspace, r.ID, 1)
		check(f.t, err)
		failure = errors.Join(failure, f.MoveLog(ctx, &r, sealed))
		sealed.Close()
	}
	return failure
}

func (f *fixture) number(query string) (n int) {
	check(f.t, f.db.QueryRowContext(f.t.Context(), query).Scan(&n))
	return n
}

func TestAnOldRunLeavesNoRowForAFileAndReadsTheSame(t *testing.T) {
	f, ctx := open(t), t.Context()
	f.Bucket = bucket{}
	c := f.grant("a")
	run := f.runOf(c, 2*batchSize+1)
	look := func() []any {
		var events []receipt.Event
		check(t, f.Events(ctx, run.ID, func(e receipt.Event) error {
			events = append(events, e)
			return nil
		}))
		effects, effectsErr := f.Effects(ctx, run.ID)
		since, sinceErr := f.EffectsSince(ctx, c.Workspace, "", run.Started)
		owned, ownedErr := f.Owned(ctx, run.ID)
		authors, authorsErr := f.Authors(ctx, c.Workspace, []api.Source{{Path: events[7].Path, Version: events[7].Version}})
		found, foundErr := f.Runs(ctx, Viewer{All: true}, api.RunFilter{Path: run.ID + "/package3", Limit: 1})
		check(t, errors.Join(effectsErr, sinceErr, ownedErr, authorsErr, foundErr))
		if len(authors) != 1 || len(found) != 1 || len(since) != len(events) {
			t.Errorf("%d authors, %d runs and %d effects", len(authors), len(found), len(since))
		}
		slices.SortFunc(owned, func(a, b api.Source) int { return strings.Compare(a.Path, b.Path) })
		return []any{events, effects, since, owned, authors, found}
	}
	before := look()
	check(t, f.moveAll())
	if !reflect.DeepEqual(look(), before) {
		t.Error("the run reads differently")
	}
	for table, want := range map[string]int{"events": 1, "writes": 1, "run_names": 0, "effects": 0, "cuts": 0, "moved_logs": 1, "moved_effects": 1} {
		if got := f.number(`SELECT COUNT(*) FROM ` + table); got != want {
			t.Errorf("%s has %d rows, not %d", table, got, want)
		}
	}
	if f.db.shared {
		return
	}
	pages := f.number(`PRAGMA page_count`)
	t.Logf("%d of %d pages are in use", pages-f.number(`PRAGMA freelist_count`), pages)
	f.runOf(c, 2*batchSize+1)
	if now := f.number(`PRAGMA page_count`); now > pages+pages/10 {
		t.Errorf("a second run has grown the file from %d to %d pages", pages, now)
	}
}

func TestWhatIsStillNeededStaysInTheLedger(t *testing.T) {
	f, ctx := open(t), t.Context()
	stored := bucket{}
	f.Bucket = stored
	c := f.grant("a")
	f.runOf(c, 1)
	c.Fork = "fork"
	lineage, err := f.AddFork(ctx, c, time.Now())
	check(t, err)
	later := f.runOf(c, 1)
	stored[later.ID] = bytes.ReplaceAll(stored[later.ID], []byte("file0"), []byte("file1"))
	if err := f.moveAll(); !errors.Is(err, ErrCondition) || f.number(`SELECT COUNT(*) FROM run_names`) != 1 {
		t.Errorf("with a receipt that differs from the log: %v", err)
	}
	if runs, err := all(ctx, f.db, scanText, `SELECT run_id FROM effects`); err != nil || !slices.Equal(runs, []string{later.ID}) {
		t.Errorf("beside a fork, the ledger has the effects of %v: %v", runs, err)
	}

	fork, err := f.Fork(ctx, lineage.ID())
	check(t, err)
	check(t, errors.Join(f.RemoveFork(ctx, fork, time.Now()), f.RemoveRun(ctx, later), f.moveAll()))
	if left, moved := f.number(`SELECT COUNT(*) FROM effects`), f.number(`SELECT COUNT(*) FROM moved_effects`); left != 0 || moved != 1 {
		t.Errorf("%d effects are left and %d have moved; a removed run's should just go", left, moved)
	}
}
