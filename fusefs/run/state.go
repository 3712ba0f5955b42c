package run

import (
	"context"
	"errors"
	"sync"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/publish"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// state is the part of a run that is in its directory, and needs no mount.
type state struct {
	dir    *dir
	record *record
	// rules are those of the grant as it was at the start. Widening changes no deny, protect or scratch pattern.
	rules     *grant.Rules
	client    *api.RunClient
	log       *audit.Log
	area      *staging.Area
	publisher *publish.Publisher
	progress  progress
}

// openState opens a run's log and staged changes. The cache may be nil.
func openState(d *dir, rec *record, client *api.RunClient, c *cache.Cache) (s *state, err error) {
	s = &state{dir: d, record: rec, client: client}
	s.rules, err = rec.Claims.Rules()
	if err != nil {
		return nil, err
	}
	s.log, err = audit.Open(d.join(eventsName))
	if err != nil {
		return nil, err
	}
	s.area, err = staging.Open(d.join(stagingName),
		staging.Options{Quota: rec.Claims.Disk, Local: s.rules.Local, Cache: c, FirstSync: rec.sync, CutAt: rec.filesInMemory() / cutsInMemory})
	if err != nil {
		return nil, errors.Join(err, s.log.Close())
	}
	s.publisher = s.newPublisher(s.area)
	return s, nil
}

func (s *state) newPublisher(area *staging.Area) *publish.Publisher {
	p := publish.New(area, s.client)
	p.Progress = s.progress.note
	return p
}

func (s *state) close() error { return errors.Join(s.area.Close(), s.log.Close()) }

// publishAll publishes or holds the workspace's changes and the given captures, in parallel. It returns the value for
// receipt.Exit.Unpublished.
func (s *state) publishAll(ctx context.Context, kind staging.Kind, captures []captureState) (unpublished bool, err error) {
	var all sync.WaitGroup
	failures := make([]error, len(captures))
	for i, c := range captures {
		all.Go(func() { failures[i] = s.capture(ctx, c) })
	}
	err = s.publish(ctx, s.publisher, s.area, kind)
	all.Wait()
	err = errors.Join(err, errors.Join(failures...))
	return err != nil || s.hasHeld(), err
}

// publish makes a cut. If that stays pending it logs the cut's paths as staged, so that a summary can name them.
func (s *state) publish(ctx context.Context, p *publish.Publisher, area *staging.Area, kind staging.Kind) error {
	err := p.Publish(ctx, kind)
	if cut := area.Pending(); err != nil && cut != nil {
		for _, change := range cut.Changes {
			if change.Op == api.OpPut || change.Op == api.OpDelete {
				_ = s.log.Once(receipt.Event{Kind: receipt.Staged, Path: change.Path}) // it records no access
			}
		}
	}
	return err
}

// hasHeld reports whether the workspace has held changes that were meant to be published.
func (s *state) hasHeld() bool {
	totals := s.area.Totals()
	return totals.Lost > 0 || totals.Held > 0 && s.record.Claims.Mode != grant.Review
}

// report gives grantd the rest of the log and the run's exit.
func (s *state) report(ctx context.Context, exit receipt.Exit) error {
	if err := s.log.AppendCounts(); err != nil {
		return err
	}
	err := api.Retry(ctx, func() error {
		if err := s.log.Ship(ctx, s.client); err != nil {
			return err
		}
		return s.client.Finish(ctx, exit)
	})
	fault.Point("run-reported")
	return err
}
