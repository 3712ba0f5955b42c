package commit

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// replay takes a cut of a replay. It logs the digest of what each change would write, and stores nothing.
func (a *attempt) replay(ctx context.Context) error {
	a.transfer = a.Objects.NewTransfer(ctx, a.ws, storage.Conditions{}, a.body)
	defer a.transfer.Close()
	a.index = newIndexUpdate(ctx, a.Index, a.cut)
	steps, err := planner{a}.inspectAndLocate(ctx)
	if err != nil {
		return err
	}
	record := &ledger.CutRecord{Cut: a.ID}
	for _, s := range steps {
		s.result = api.Result{Outcome: api.Replayed}
		if s.Op == api.OpPut {
			s.result.SHA256, err = a.transfer.Digest(s.content)
			if err != nil {
				return err
			}
		}
		if s.incomplete {
			s.result.Reason = reasonIncomplete
		}
		if !s.isDir() && !s.isCapture() {
			record.Events = append(record.Events, s.event())
		}
	}
	record.Progress = ledger.Progress{Results: resultsOf(a.outcomes()), Finished: true}
	return a.Ledger.Record(ctx, a.Run.ID, record)
}
