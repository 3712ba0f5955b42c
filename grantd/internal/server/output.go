package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// outputPoll is how often a follower looks for more output. A notice for each piece would cost every run, followed or not.
	outputPoll = 200 * time.Millisecond
	// barredOutputLifetime gives an operator time to restore grantd's access to a workspace.
	barredOutputLifetime = 24 * time.Hour
	// maxContainerName is the length of a DNS name, which is more than Kubernetes allows.
	maxContainerName = 253
)

// outputAPI keeps and serves what runs print. The ledger has it at first, so that every replica can follow it, and then
// the bucket.
type outputAPI struct {
	captures *capturePolicy
	draining <-chan struct{}
	grants   *grantStore
	// identify finds out anew who the caller is, and what the policy gives that caller.
	identify handler
	ledger   *ledger.Ledger
	locks    *lock.Tables
	records  *records.Records
	runs     *runStore
}

func (a *outputAPI) keep(c *call, r *run) error {
	return exchange(c, maxRequest, func(pieces []api.OutputPiece) (struct{}, error) {
		if !r.claims.Capture {
			return struct{}{}, api.Errorf(api.CodeDenied, "grant %s has capture off", r.claims.ShortID())
		}
		for _, p := range pieces {
			if p.Stream != api.Stdout && p.Stream != api.Stderr || len(p.Container) > maxContainerName || p.Offset < 0 || p.Offset > math.MaxInt64/2 {
				return struct{}{}, api.Errorf(api.CodeInvalid,
					"a piece of output needs an offset, the stream stdout or stderr, and a container's name of at most %d bytes", maxContainerName)
			}
		}
		err := a.ledger.Output.Append(c.ctx, r.record.ID, pieces)
		if errors.Is(err, ledger.ErrCondition) {
			err = api.Errorf(api.CodeConflict, "run %s has finished, so its output is final", r.record.ID)
		}
		return struct{}{}, err
	})
}

func (a *outputAPI) show(c *call) error {
	from, fromErr := c.number("from")
	follow, followErr := c.flag("follow")
	if err := errors.Join(fromErr, followErr); err != nil {
		return err
	}
	record, err := a.runs.find(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	return stream(c, func(send func(api.OutputPiece) error) error {
		at := int64(from)
		for sent := (time.Time{}); ; {
			// The run's state is older than the pieces, so none is missed at its end.
			ended := record.State != api.StateRunning
			pieces, err := a.read(c.ctx, record, at)
			if err != nil {
				return err
			}
			if ended || len(pieces) > 0 || time.Since(sent) >= heartbeatEvery {
				at, err = a.sendAdmitted(c, record.ID, at, pieces, send)
				sent = time.Now()
			}
			if err != nil || ended || !follow {
				return err
			}
			record, err = a.poll(c.ctx, record.ID)
			if err != nil {
				return err
			}
		}
	})
}

func (a *outputAPI) poll(ctx context.Context, run string) (*ledger.Run, error) {
	select {
	case <-time.After(outputPoll):
		return a.ledger.Run(ctx, run)
	case <-a.draining:
		return nil, errDraining
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// sendAdmitted sends pieces, or a heartbeat if there is none, and returns the offset after them. It checks the caller's
// authority after they were read, because the run's grant may have been widened since the last check.
func (a *outputAPI) sendAdmitted(c *call, run string, at int64, pieces []api.OutputPiece, send func(api.OutputPiece) error) (int64, error) {
	if err := a.admit(c, run); err != nil {
		return at, err
	}
	if len(pieces) == 0 {
		pieces = []api.OutputPiece{{Offset: at}}
	}
	for _, p := range pieces {
		if err := send(p); err != nil {
			return at, err
		}
		at = p.End()
	}
	return at, c.flush()
}

// admit lets through a caller who may see a run, and could see its capture: by minting a grant, or under one that it
// holds and that the run's is or descends from.
func (a *outputAPI) admit(c *call, run string) error {
	if err := a.identify(c); err != nil {
		return err
	}
	record, err := a.runs.find(c, run)
	if err != nil {
		return err
	}
	g, err := a.grants.compile(record.Authority)
	switch {
	case err != nil:
		return err
	case !g.claims.Capture:
		return api.WithHint(api.Errorf(api.CodeNotFound, "the output of run %s is not kept: its grant has capture off", run),
			"mint with --capture on")
	case c.caller.Is(auth.Admin):
		return nil
	}
	readers, err := a.heldGrants(c, g.claims)
	if err != nil {
		return err
	}
	for _, reader := range append(readers, c.caller.Readers(record.Workspace.Bucket)...) {
		if sees, err := a.captures.reader(reader, record.Workspace).sees(c.ctx, run); sees || err != nil {
			return err
		}
	}
	return api.WithHint(api.Errorf(api.CodeDenied, "the output of run %s may hold files that %s cannot read", run, c.caller.Name),
		"ask someone who can read all that the run could")
}

// heldGrants returns those of a grant and its ancestors that are live, and whose audience the caller is.
func (a *outputAPI) heldGrants(c *call, claims *grant.Claims) (held []*grant.Claims, _ error) {
	for _, id := range append(slices.Clone(claims.Chain), claims.ID) {
		g, err := a.grants.get(c.ctx, id)
		if err != nil {
			return nil, err
		}
		if g.claims.Agent == c.caller.Name && g.ended(time.Now()) == nil {
			held = append(held, g.claims)
		}
	}
	return held, nil
}

// read returns what is kept of a run's output from an offset on, wherever it is.
func (a *outputAPI) read(ctx context.Context, r *ledger.Run, from int64) (pieces []api.OutputPiece, _ error) {
	recent, moved, err := a.ledger.Output.Read(ctx, r.ID, from)
	var stored []api.OutputPiece
	if err == nil && moved > from {
		stored, err = a.records.Output(ctx, r.Workspace, r.ID)
	}
	for _, p := range slices.Concat(stored, recent) {
		if p.End() > from {
			pieces, from = append(pieces, p.From(from)), p.End()
		}
	}
	return pieces, err
}

// moveIdle moves to the bucket the output of the runs that ended before a moment.
func (a *outputAPI) moveIdle(ctx context.Context, before time.Time) error {
	runs, err := a.ledger.Output.Idle(ctx, before)
	for i := 0; i < len(runs) && ctx.Err() == nil; i++ {
		if failure := a.move(ctx, &runs[i]); failure != nil {
			err = fmt.Errorf("run %s: %w", runs[i].ID, failure)
		}
	}
	return err
}

func (a *outputAPI) move(ctx context.Context, r *ledger.Run) error {
	ctx, unlock, err := a.locks.Runs.Lock(ctx, lock.Set{r.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	pieces, err := a.read(ctx, r, 0)
	if err != nil || len(pieces) == 0 {
		return err
	}
	// A lost run that comes back has output in both places, which together may be over the limit.
	start := len(pieces) - 1
	for cost := pieces[start].Cost(); start > 0 && cost < 2*api.MaxOutput; cost += pieces[start].Cost() {
		start--
	}
	// Output that its workspace keeps refusing is dropped in the end, or the ledger would grow without bound.
	err = a.records.PutOutput(ctx, r.Workspace, r.ID, pieces[start:])
	if err != nil && (!storage.Barred(err) || time.Since(cmp.Or(r.Ended, r.Started)) < barredOutputLifetime) {
		return err
	}
	return a.ledger.Output.Moved(ctx, r.ID, pieces[len(pieces)-1].End())
}
