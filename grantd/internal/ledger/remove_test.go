package ledger

import (
	"errors"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestARemovedRunLeavesNoRowsButItsOwn(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	for _, id := range []string{"gone", "kept"} {
		check(t, f.StartRun(ctx, NewRun{ID: id, Claims: c, Info: api.RunInfo{Container: "box"}}, time.Now()))
		check(t, f.Record(ctx, id, &CutRecord{Writes: []Write{{Path: "a"}}, Events: []receipt.Event{{Kind: receipt.Published, Path: "a"}}}))
		check(t, f.Output.Append(ctx, id, []api.OutputPiece{{Data: []byte("x")}}))
		check(t, f.FinishRun(ctx, id, receipt.Exit{}, time.Now()))
	}
	run, err := f.Run(ctx, "gone")
	check(t, err)
	if err := f.RemoveRun(ctx, run); !errors.Is(err, ErrCondition) {
		t.Errorf("before its receipt is stored: %v", err)
	}
	draft, err := f.Receipts.Draft(ctx, run.ID)
	check(t, err)
	check(t, errors.Join(f.Receipts.Sealed(ctx, run.ID, draft.Edition), f.RemoveRun(ctx, run)))
	if _, err := draft.Load(); !errors.Is(err, ErrCondition) {
		t.Errorf("a draft whose log has gone: %v", err)
	}
	for _, table := range []string{"run_names", "events", "writes", "cuts", "output", "run_lists"} {
		runs, err := all(ctx, f.db, scanText, `SELECT DISTINCT run_id FROM `+table)
		if err != nil || len(runs) != 1 || runs[0] != "kept" {
			t.Errorf("%s has rows of %q: %v", table, runs, err)
		}
	}
	if _, err := f.Receipts.Draft(ctx, run.ID); !errors.Is(err, ErrCondition) {
		t.Errorf("a receipt without its log: %v", err)
	}
}

func TestWhatGoesOnFromARunDependsOnIt(t *testing.T) {
	f, ctx := open(t), t.Context()
	c := f.grant("a")
	run, err := f.Run(ctx, f.run(c, 1))
	check(t, err)
	expect := func(want string) {
		t.Helper()
		if got, err := f.Dependent(ctx, run); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	replay := NewRun{ID: "replay", Claims: c, Info: api.RunInfo{Follows: receipt.Link{Run: run.ID, As: receipt.Replay}}}
	check(t, f.StartRun(ctx, replay, time.Now()))
	expect("run replay")
	check(t, f.FinishRun(ctx, replay.ID, receipt.Exit{}, time.Now()))
	expect("")

	check(t, f.Sessions.Add(ctx, &Session{ID: "dev", State: api.SessionPaused, Grant: c.ID, Archive: "files"}, nil))
	check(t, f.exec(ctx, f.db, `INSERT INTO archives (id, workspace, run_id, begun) VALUES ('files', '', $1, 0)`, run.ID))
	expect("session dev")
	check(t, f.exec(ctx, f.db, `UPDATE sessions SET archive = '', run_id = $1`, run.ID))
	expect("session dev")
	check(t, f.exec(ctx, f.db, `UPDATE sessions SET state = 'ended'`))
	expect("")
}
