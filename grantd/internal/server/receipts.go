package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// sealEvery is how often grantd looks for runs that need a receipt. No run's exit waits for one.
	sealEvery = time.Second
	// maxSealing bounds the receipts that are written at once.
	maxSealing = 4
	// maxSealPause caps the pause between attempts to store a receipt. The pause grows with the run's age.
	maxSealPause = 10 * time.Minute
)

// sealer signs receipts, stores them in the bucket and serves them.
type sealer struct {
	keys      *signingKeys
	ledger    *ledger.Ledger
	log       *slog.Logger
	lostAfter time.Duration
	records   *records.Records
	runs      *runStore
	spoolDir  string
}

// sealDue seals each run that needs a newer receipt than the bucket has.
func (s *sealer) sealDue(ctx context.Context, now time.Time) error {
	const page = 256
	for {
		runs, err := s.ledger.Receipts.Unsealed(ctx, now, page)
		if err != nil {
			return err
		}
		var group errgroup.Group
		group.SetLimit(maxSealing)
		for _, run := range runs {
			group.Go(func() error {
				r, err := s.seal(ctx, run.ID)
				if err == nil {
					r.Close()
				}
				if err == nil || errors.Is(err, ledger.ErrCondition) || ctx.Err() != nil {
					return ctx.Err()
				}
				return s.sealLater(ctx, run, err)
			})
		}
		if err := group.Wait(); err != nil || len(runs) < page {
			return err
		}
	}
}

// sealLater postpones a receipt that could not be stored. It gives up if the store has always denied grantd that
// workspace.
func (s *sealer) sealLater(ctx context.Context, run ledger.Run, cause error) error {
	age := time.Since(cmp.Or(run.Ended, run.Started))
	if storage.Barred(cause) && age > s.lostAfter {
		if err := s.ledger.Receipts.GiveUp(ctx, run.ID); !errors.Is(err, ledger.ErrCondition) {
			s.log.Warn("cannot store a receipt, and will try again only when asked for it", "run", run.ID, "error", cause)
			return err
		}
	}
	pause := min(sealEvery+age/10, maxSealPause)
	s.log.Warn("cannot store a receipt yet", "run", run.ID, "retry_in", pause, "error", cause)
	return s.ledger.Receipts.Postpone(ctx, run.ID, time.Now().Add(pause))
}

// seal signs what the ledger knows of a run, and stores it in the bucket. The caller closes the result.
func (s *sealer) seal(ctx context.Context, run string) (*receipt.Spooled, error) {
	draft, err := s.ledger.Receipts.Draft(ctx, run)
	if err != nil {
		return nil, err
	}
	ring, err := s.keys.load(ctx)
	if err != nil {
		return nil, err
	}
	r, err := receipt.Spool(s.spoolDir, func(w io.Writer) error { return draft.Seal(w, ring.signer) })
	if err != nil {
		return nil, err
	}
	err = s.records.PutReceipt(ctx, r)
	if err == nil {
		err = s.ledger.Receipts.Sealed(ctx, run, r.Edition)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (s *sealer) show(c *call) error {
	run, err := s.runs.findEvenRemoved(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	r, err := s.newestReceipt(c.ctx, run)
	if errors.Is(err, ledger.ErrCondition) {
		return api.WithHint(api.Errorf(api.CodeConflict, "run %s is still running, and gets its receipt when it ends", run.ID),
			"`grantfs runs show` has its log so far")
	}
	if err != nil {
		return err
	}
	defer r.Close()
	// A caller who may see the run need not be allowed to see the ancestors of its grant.
	for i, g := range r.Grants[:max(len(r.Grants)-1, 0)] {
		visible, err := s.ledger.FindGrants(c.ctx, c.viewer(), g.ID)
		if err != nil {
			return err
		}
		if len(visible) == 0 {
			r.Grants[i].Revisions = nil
		}
	}
	c.w.Header().Set("Content-Type", "application/json")
	return r.Write(c)
}

// newestReceipt returns a run's receipt from the bucket, and seals it first if that has none that is up to date. The
// caller closes it.
func (s *sealer) newestReceipt(ctx context.Context, run *ledger.Run) (*receipt.Spooled, error) {
	edition, err := s.ledger.Receipts.Edition(ctx, run.ID)
	if err != nil {
		return nil, err
	}
	if edition == 0 || run.State == api.StateRunning {
		return s.seal(ctx, run.ID)
	}
	r, err := s.records.Receipt(ctx, run.Workspace, run.ID, edition)
	switch {
	case errors.Is(err, storage.ErrNotFound) && run.Removed:
		return nil, api.Errorf(api.CodeNotFound, "run %s was removed, and its receipt is no longer in the bucket", run.ID)
	case errors.Is(err, storage.ErrNotFound):
		return s.seal(ctx, run.ID)
	case err != nil:
	case r.Run.ID != run.ID || r.Edition != edition:
		err = fmt.Errorf("%w: it is of another run or edition", receipt.ErrMalformed)
	default:
		err = r.Events(func(receipt.Entry) error { return ctx.Err() })
	}
	if err == nil {
		return r, nil
	}
	if r != nil {
		r.Close()
	}
	if errors.Is(err, receipt.ErrMalformed) {
		return nil, api.WithHint(api.Errorf(api.CodeConflict, "the bucket's receipt of run %s is damaged: %v", run.ID, err),
			"find out who changed it; once it is moved away, grantd seals the run again")
	}
	return nil, err
}
