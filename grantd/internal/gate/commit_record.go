package gate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func (c *commit) beginIndex(ctx context.Context) error {
	var paths []string
	for _, s := range c.steps {
		if s.Op == api.OpPut && s.Hold == "" {
			paths = append(paths, s.Path)
		}
	}
	batch, err := c.g.index.Begin(ctx, c.ws, c.run.ID+"."+c.cut, paths)
	if err == nil {
		c.batch = batch
	}
	return err
}

// indexEarlier gives the index what earlier attempts published, except where someone has written since.
func (c *commit) indexEarlier(ctx context.Context) error {
	if c.batch == nil && c.resent {
		if err := c.beginIndex(ctx); err != nil {
			return err
		}
	}
	for _, s := range c.steps {
		switch {
		case s.result.Outcome != api.Published:
		case s.Op == api.OpPut:
			c.indexIfCurrent(s)
		case s.Op == api.OpMkdir || s.found.ETag == "":
			c.tellIndex(s, nil)
		}
	}
	c.accounted.Store(true)
	return nil
}

// indexIfCurrent is tellIndex for a put that an earlier attempt published.
func (c *commit) indexIfCurrent(s *step) {
	if s.found.ETag == s.result.Version {
		c.tellIndex(s, nil)
	}
}

// published notes that a step has reached the workspace.
func (c *commit) published(s *step, w written) {
	s.at = time.Now()
	s.result = api.Result{Outcome: api.Published, Version: w.version, SHA256: cmp.Or(w.sha256, s.origin.SHA256)}
	c.tellIndex(s, w.data)
}

func (c *commit) tellIndex(s *step, data []byte) {
	switch {
	case s.withdraws():
	case s.Op == api.OpDelete:
		c.batch.Remove(s.Path)
	case s.Op == api.OpRmdir:
		c.batch.RemoveDir(s.Path)
	default:
		if s.origin.Pack != (index.Location{}) {
			data = nil
		}
		c.batch.Add(index.Record{
			Path: s.Path, Version: s.result.Version, Size: s.Size(), Attr: s.Attr, Target: s.Target,
			SHA256: s.result.SHA256, Pack: s.origin.Pack,
		}, data)
	}
}

// withdraws reports whether the step deletes a file that the run never published. That changes nothing in the workspace.
func (s *step) withdraws() bool { return s.Op == api.OpDelete && s.Base == "" }

func (c *commit) finishIndex(ctx context.Context, failed bool) error {
	switch {
	case c.batch == nil:
		return nil
	case failed && !c.strict:
		return c.batch.Interrupt(ctx)
	case c.prompt:
		c.g.writes.background.Go(func() { logLeftover(c.batch.Finish(context.WithoutCancel(ctx))) })
		return nil
	}
	return c.batch.Finish(ctx)
}

// record tells the ledger what this attempt has done.
func (c *commit) record(ctx context.Context, finished bool) error {
	r := &CutRecord{Cut: c.cut, Holder: c.holder, Progress: Progress{Results: c.results(), Finished: finished}}
	if c.held() != reasonReview {
		r.Holding = c.held()
	}
	news := c.stepsWhere(func(s *step) bool { return !s.open() && !s.recorded })
	if !finished {
		r.Progress.Refusals = c.refusals()
	}
	if len(news) == 0 && r.Holding == "" && !finished {
		if len(r.Progress.Refusals) == 0 {
			return nil
		}
		r.Progress.Results = nil // a cut in review mode has got nowhere until it is finished
	}
	for _, s := range news {
		if !s.isRemoval() && !s.stray {
			w := Write{Path: s.Path, Unlisted: !c.run.Rules.Check(grant.Read, s.Path, false).Allowed}
			if !s.isDir() {
				w.Version = s.result.Version
			}
			r.Writes = append(r.Writes, w)
		}
		if !s.isDir() || s.result.Outcome == api.Held && (s.Empty || s.isRemoval()) {
			r.Events = append(r.Events, s.event())
		}
	}
	// A cut that may yet be rolled back has its effects all at once.
	effective := news
	if c.open != nil && finished {
		effective, r.Ends = c.steps, c.open.ID
	} else if c.open != nil {
		effective = nil
	}
	effective = slices.DeleteFunc(slices.Clone(effective), func(s *step) bool { return s.result.Outcome != api.Published || s.withdraws() })
	for _, s := range effective {
		r.Changed = append(r.Changed, s.Path)
	}
	r.Effects = c.effects(effective)
	err := c.g.ledger.Record(ctx, c.run.ID, r)
	for _, s := range news {
		s.recorded = err == nil
	}
	return err
}

// event describes a change's fate. Its Base is the one that the run named, so the log reveals no unseen version.
func (s *step) event() receipt.Event {
	e := receipt.Event{
		Kind: receipt.Published, Action: grant.Write, Path: s.Path, Version: s.result.Version, Base: s.Base,
		SHA256: s.result.SHA256, Size: s.Size(), Reason: s.result.Reason,
	}
	switch {
	case s.isDir():
		e.Action, e.Dir = "", true
	case s.Op == api.OpDelete:
		e.Kind, e.Action = receipt.Deleted, grant.Change
	case s.stray: // the grant allows no action there
		e.Action = ""
	case s.capture != "":
		e.Kind, e.Action = receipt.Captured, receipt.Capture
	case s.Target != "":
		e.Action = grant.Symlink
	}
	switch {
	case s.result.Outcome == api.Replayed:
		e.Kind = receipt.Replayed
	case s.withdraws():
		e.Kind, e.Reason = receipt.Discarded, "the run deleted it again"
	case s.result.Outcome != api.Published:
		e.Kind = receipt.Held
	case s.at.IsZero():
		e.Reason = receipt.FoundDone
	default:
		e.Time = s.at // a long cut is recorded well after its first changes
	}
	return e
}
