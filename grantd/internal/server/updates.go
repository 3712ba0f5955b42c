package server

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// updatePause is the least time between two looks at the ledger for one stream, which every notice wakes.
const updatePause = 50 * time.Millisecond

// updateAPI streams notices to people.
type updateAPI struct {
	draining <-chan struct{}
	grants   *grantAPI
	// identify finds out anew who the caller is, and what the policy gives that caller.
	identify handler
	ledger   *ledger.Ledger
}

func (a *updateAPI) follow(c *call) error {
	after, err := c.number("after")
	if err != nil {
		return err
	}
	changed, stop := a.ledger.FollowAll()
	defer stop()
	seq, err := a.ledger.LastNotice(c.ctx)
	if err != nil {
		return err
	}
	if c.r.URL.Query().Has("after") {
		seq = min(seq, int64(after))
	}
	return stream(c, func(send func(api.Update) error) error {
		send = flushing(c, send)
		heartbeat := time.NewTicker(heartbeatEvery)
		defer heartbeat.Stop()
		err := send(api.Update{Seq: seq, Kind: api.UpdateReady})
		for beat := false; err == nil; {
			seq, err = a.catchUp(c, seq, send)
			if err == nil && beat {
				err = send(api.Update{Seq: seq, Kind: api.UpdateHeartbeat})
			}
			if err == nil {
				beat, err = a.wait(c.ctx, changed, heartbeat.C)
			}
		}
		return err
	})
}

// wait returns once there may be more to send, and reports whether a heartbeat is due.
func (a *updateAPI) wait(ctx context.Context, changed <-chan struct{}, heartbeat <-chan time.Time) (beat bool, _ error) {
	time.Sleep(updatePause)
	select {
	case <-changed:
		return false, nil
	case <-heartbeat:
		return true, nil
	case <-a.draining:
		return false, errDraining
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// catchUp sends the updates after seq, and returns the number to go on from.
func (a *updateAPI) catchUp(c *call, seq int64, send func(api.Update) error) (int64, error) {
	for {
		// The caller is identified after the notices were given, so nobody is told of what followed a loss of authority.
		last, err := a.ledger.LastNotice(c.ctx)
		if err == nil {
			err = a.identify(c)
		}
		if err != nil || last <= seq {
			return last, err
		}
		found, next, err := a.ledger.Updates(c.ctx, c.viewer(), c.requestViewer().All, seq, last)
		if err != nil {
			return seq, err
		}
		for i, u := range found {
			if i+1 < len(found) && u.Kind == api.UpdatePublished && found[i+1].Kind == u.Kind && found[i+1].Run == u.Run {
				continue // a large cut has many notices
			}
			update, err := a.describe(c.ctx, u)
			if err == nil {
				err = send(update)
			}
			if err != nil && !errors.Is(err, ledger.ErrNotFound) { // its run has just been removed
				return seq, err
			}
		}
		seq = next
	}
}

// DescribeUpdate adds to an update the record that it is about.
func (s *Server) DescribeUpdate(ctx context.Context, u ledger.Update) (api.Update, error) {
	return s.updates.describe(ctx, u)
}

func (a *updateAPI) describe(ctx context.Context, u ledger.Update) (update api.Update, err error) {
	update = api.Update{Seq: u.Seq, Kind: u.Kind, Time: u.Time}
	switch {
	case u.Request != "":
		update.Request, err = a.ledger.Requests.Get(ctx, u.Request, time.Now())
	case u.Run != "":
		var r *ledger.Run
		r, err = a.ledger.Run(ctx, u.Run)
		if err == nil {
			update.Run = &r.Run
		}
	default:
		var g *ledger.Grant
		g, err = a.ledger.Grant(ctx, u.Grant)
		if err == nil {
			update.Grant, err = a.grants.record(ctx, *g)
		}
	}
	return update, err
}
