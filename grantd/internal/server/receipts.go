package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// sealEvery is how often grantd looks for runs that need a receipt. No run's exit waits for one.
	sealEvery = time.Second
	// sealers bounds the logs that are in memory at once.
	sealers = 4
	// longestSealPause is the most that is left between attempts at a receipt that the store will not take.
	longestSealPause = 10 * time.Minute
)

// sealDue seals each run that needs a newer receipt than the bucket has.
func (s *Server) sealDue(ctx context.Context, now time.Time) error {
	const page = 256
	for {
		runs, err := s.Ledger.Unsealed(ctx, now, page)
		if err != nil {
			return err
		}
		var group errgroup.Group
		group.SetLimit(sealers)
		for _, run := range runs {
			group.Go(func() error {
				_, err := s.seal(ctx, run.ID)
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

// sealLater puts off a receipt that could not be stored, or gives it up if its workspace has always barred grantd.
func (s *Server) sealLater(ctx context.Context, run ledger.Run, cause error) error {
	age := time.Since(cmp.Or(run.Ended, run.Started))
	if storage.Barred(cause) && age > s.LostAfter {
		if err := s.Ledger.Forsake(ctx, run.ID); !errors.Is(err, ledger.ErrCondition) {
			s.Log.Warn("cannot store a receipt, and will try again only when asked for it", "run", run.ID, "error", cause)
			return err
		}
	}
	pause := min(sealEvery+age/10, longestSealPause)
	s.Log.Warn("cannot store a receipt yet", "run", run.ID, "retry_in", pause, "error", cause)
	return s.Ledger.Postpone(ctx, run.ID, time.Now().Add(pause))
}

// seal signs what the ledger knows of a run, and stores it in the bucket.
func (s *Server) seal(ctx context.Context, run string) (*receipt.Receipt, error) {
	r, err := s.Ledger.Draft(ctx, run)
	if err != nil {
		return nil, err
	}
	ring, err := s.keyring(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.Seal(ring.signer); err != nil {
		return nil, err
	}
	if err := s.Gate.Records.PutReceipt(ctx, r); err != nil {
		return nil, err
	}
	return r, s.Ledger.Sealed(ctx, run, r.Edition)
}

func (s *Server) showReceipt(c *call) error {
	run, err := s.findRun(c, c.r.PathValue("run"))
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
	// Seeing a run gives no sight of the grants that its own was delegated from.
	for i, g := range r.Grants[:max(len(r.Grants)-1, 0)] {
		visible, err := s.Ledger.FindGrants(c.ctx, c.viewer(), g.ID)
		if err != nil {
			return err
		}
		if len(visible) == 0 {
			r.Grants[i].Revisions = nil
		}
	}
	return c.reply(r)
}

// newestReceipt returns a run's receipt from the bucket, and seals it first if that has none that is up to date.
func (s *Server) newestReceipt(ctx context.Context, run *ledger.Run) (*receipt.Receipt, error) {
	edition, err := s.Ledger.Edition(ctx, run.ID)
	if err != nil {
		return nil, err
	}
	if edition == 0 || run.State == api.StateRunning {
		return s.seal(ctx, run.ID)
	}
	r, err := s.Gate.Records.Receipt(ctx, run.Workspace, run.ID, edition)
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return s.seal(ctx, run.ID)
	case err == nil && (r.Run.ID != run.ID || r.Edition != edition):
		err = fmt.Errorf("%w: it is of another run or edition", receipt.ErrMalformed)
	}
	if errors.Is(err, receipt.ErrMalformed) {
		return nil, api.WithHint(api.Errorf(api.CodeConflict, "the bucket's receipt of run %s is damaged: %v", run.ID, err),
			"find out who changed it; once it is moved away, grantd seals the run again")
	}
	return r, err
}
