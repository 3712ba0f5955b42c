// Package publish sends a staging area's changes through grantd's commit. It needs no mount.
package publish

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Versions are pinned in calls of pinBatch, pinCalls at a time, so that a retry repeats little.
const pinBatch, pinCalls = 1000, 4

// pinDelay lets the system call that made a change return before its pins compete for the cores and the area's lock.
const pinDelay = 10 * time.Millisecond

// Publisher makes the cuts of one area, one at a time.
type Publisher struct {
	area   *staging.Area
	client *api.RunClient
	// cutting and pinning are locks that can be waited for with a context.
	cutting, pinning chan struct{}

	// Progress, if set, is called whenever a cut gets further than it had in any attempt. Set it before Publish.
	Progress func()
}

// New returns a Publisher that sends area's changes as the client's run.
func New(area *staging.Area, client *api.RunClient) *Publisher {
	return &Publisher{area: area, client: client, cutting: make(chan struct{}, 1), pinning: make(chan struct{}, 1)}
}

// Publish finishes any cut that was interrupted, and then makes one of the given kind. Unless that is a timed one, a
// second cut holds the files that are not whole. While grantd or the store is away it keeps trying until ctx ends; the
// next call, in this process or another, goes on from there. If it returns nil, each change that the cuts took is
// published or held, as the area's Totals tell.
func (p *Publisher) Publish(ctx context.Context, kind staging.Kind) error {
	release, err := acquire(ctx, p.cutting)
	if err != nil {
		return err
	}
	defer release()
	if cut := p.area.Pending(); cut != nil {
		if err := p.send(ctx, cut); err != nil {
			return err
		}
	}
	if err := p.cut(ctx, p.area.Cut, kind); err != nil || kind == staging.Timed {
		return err
	}
	return p.cut(ctx, p.area.CutRest, kind)
}

func (p *Publisher) cut(ctx context.Context, begin func(staging.Kind) (*staging.Cut, error), kind staging.Kind) error {
	cut, err := begin(kind)
	if cut == nil || err != nil {
		return err
	}
	fault.Point("publish-cut")
	return p.send(ctx, cut)
}

func (p *Publisher) send(ctx context.Context, cut *staging.Cut) (err error) {
	defer func() { p.area.SetFailing(err != nil) }()
	var result *api.CutResult
	meter := meter{progress: p.Progress}
	body := func(change int, w io.Writer) error { return cut.Body(change, io.MultiWriter(w, &meter)) }
	err = api.Retry(ctx, func() (err error) {
		meter.sent = 0
		// The cut may replace or delete versions that the run goes on needing.
		err = p.Pin(ctx)
		if err == nil {
			result, err = p.client.Commit(ctx, &cut.Cut, body)
		}
		p.area.SetFailing(err != nil)
		return err
	})
	if err != nil {
		return err
	}
	fault.Point("publish-sent")
	err = cut.Complete(result.Results)
	fault.Point("publish-settled")
	return err
}

// meter tells bytes that go out for the first time from those that a retry repeats.
type meter struct {
	sent, furthest int64
	progress       func()
}

func (m *meter) Write(p []byte) (int, error) {
	m.sent += int64(len(p))
	if m.sent > m.furthest && m.progress != nil {
		m.furthest = m.sent
		m.progress()
	}
	return len(p), nil
}

func acquire(ctx context.Context, lock chan struct{}) (release func(), err error) {
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Pin has grantd keep the stored versions on which changes depend. It fails only if trying again may help. A version that
// cannot be pinned shows up as api.Lost if it is ever missed.
func (p *Publisher) Pin(ctx context.Context) error {
	release, err := acquire(ctx, p.pinning)
	if err != nil {
		return err
	}
	defer release()
	sources, pinned := p.area.Unpinned()
	var calls errgroup.Group
	calls.SetLimit(pinCalls)
	for batch := range slices.Chunk(sources, pinBatch) {
		calls.Go(func() error {
			if err := p.client.Pin(ctx, batch); api.CodeOf(err) == api.CodeUnavailable {
				return err
			}
			return nil
		})
	}
	if err := cmp.Or(calls.Wait(), context.Cause(ctx)); err != nil {
		return err
	}
	pinned()
	return nil
}

// KeepPinned pins versions as soon as changes come to depend on them, until ctx ends.
func (p *Publisher) KeepPinned(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.area.PinsNeeded():
			time.Sleep(pinDelay)
			_ = api.Retry(ctx, func() error { return p.Pin(ctx) }) // it fails only when ctx ends
		}
	}
}

// LogStaged logs the paths that are newly staged, so that they show before the next cut.
func (p *Publisher) LogStaged(log *audit.Log) error {
	var events []receipt.Event
	for _, path := range p.area.NewlyStaged() {
		events = append(events, receipt.Event{Kind: receipt.Staged, Path: path})
	}
	return log.Append(events...)
}
