// Package transfer works on a workspace through grantd's API, with no mount: it lists, reads, writes, imports and
// exports. It prints nothing.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Limits bound how long a session waits. A zero field means the default.
type Limits struct {
	// Retry is how long a call waits for grantd or the store without getting further. The default is 30 s.
	Retry time.Duration
	// Stall is how long a call may make no progress. The default is 10 minutes, as grantd is silent while it copies
	// what a large cut replaces into history.
	Stall time.Duration
}

// finishTimeout is short, since someone who has pressed Ctrl-C waits for it.
const finishTimeout = 5 * time.Second

// Session is one run of kind api.
type Session struct {
	run    *api.RunClient
	token  string
	claims *grant.Claims
	rules  *grant.Rules
	limits Limits
	// store identifies the S3 service, and view is the run whose held changes the session sees.
	store, view string
	*eventLog
}

// eventLog is shared by the sessions of one run.
type eventLog struct {
	// reporting keeps the run's events in the order of their numbers.
	reporting sync.Mutex
	// events are all kept, because a power cut can take from grantd some that it has acknowledged.
	events   []receipt.Event
	reported int
}

// Open presents a grant and starts a run under it. It fills in the request's ID and Kind.
func Open(ctx context.Context, client *api.Client, req api.StartRequest, limits Limits) (*Session, error) {
	req.ID, req.Kind = api.NewID(), api.KindAPI
	started, err := client.StartRun(ctx, req)
	if err != nil {
		return nil, err
	}
	limits = Limits{Retry: cmp.Or(limits.Retry, 30*time.Second), Stall: cmp.Or(limits.Stall, 10*time.Minute)}
	return Session{run: client.As(req.ID), limits: limits, store: started.Store, view: req.View, eventLog: new(eventLog)}.withToken(started.Token)
}

func (s Session) withToken(token string) (_ *Session, err error) {
	s.token = token
	s.claims, err = grant.Parse(token)
	if err != nil {
		return nil, err
	}
	s.rules, err = s.claims.Rules()
	if err != nil {
		return nil, err
	}
	return &s, nil
}

// Renewed returns a session of the same run under the grant as now in force, which may have been widened or extended.
// It fails once the grant has ended.
func (s *Session) Renewed(ctx context.Context) (*Session, error) {
	token, err := Call(ctx, s, func(ctx context.Context, run *api.RunClient) (string, error) { return run.Token(ctx) })
	switch {
	case err != nil:
		return nil, err
	case token == s.token:
		return s, nil
	}
	return s.withToken(token)
}

// ID returns the id of the session's run.
func (s *Session) ID() string { return s.run.ID() }

// Claims returns the grant that the session works under.
func (s *Session) Claims() *grant.Claims { return s.claims }

// Record adds events to the run's log, as its node. Any that do not reach grantd go with the next call.
func (s *Session) Record(ctx context.Context, events ...receipt.Event) error {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	for _, e := range events {
		e.Witness, e.Seq, e.Time = receipt.Node, int64(len(s.events))+1, time.Now()
		s.events = append(s.events, e)
	}
	read := func(from, limit int) ([]receipt.Event, int, error) {
		end := min(from+limit, len(s.events))
		return s.events[from:end], end, nil
	}
	return audit.Ship(&s.reported, read, func(batch []receipt.Event) error {
		return s.retry(ctx, func(ctx context.Context, _ func(int64)) error { return s.run.Report(ctx, batch) })
	})
}

// Close finishes the run, even if ctx has ended. failure is the error that the work ended with, if any.
func (s *Session) Close(ctx context.Context, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	// Sending the last event again shows whether grantd has lost any.
	s.reporting.Lock()
	s.reported = max(s.reported-1, 0)
	s.reporting.Unlock()
	unreported := s.Record(ctx)
	return cmp.Or(api.Retry(ctx, func() error { return s.run.Finish(ctx, Exit(failure)) }), unreported)
}

// Exit returns how a run ends whose work ended with failure, which may be nil.
func Exit(failure error) receipt.Exit {
	var exit receipt.Exit
	switch code := api.CodeOf(failure); {
	case code == api.CodeRevoked:
		exit.Stop = receipt.Revoked
	case code == api.CodeExpired:
		exit.Stop = receipt.Expired
	case errors.Is(failure, ErrUnpublished):
		exit.Unpublished = true
	case failure != nil:
		exit.Workload = 1
	}
	return exit
}

// Call makes one of the run's calls that the session has no method for, with the session's retries and limits.
func Call[T any](ctx context.Context, s *Session, f func(context.Context, *api.RunClient) (T, error)) (T, error) {
	var result T
	err := s.retry(ctx, func(ctx context.Context, _ func(int64)) (err error) {
		result, err = f(ctx, s.run)
		return err
	})
	return result, err
}

// attempt is one try at a call. It tells moved of the bytes or items that it gets done.
type attempt func(ctx context.Context, moved func(n int64)) error

// retry repeats f while grantd or the store is away.
func (s *Session) retry(ctx context.Context, f attempt) error {
	err := api.RetryFor(ctx, s.limits.Retry, func(moved func(int64)) error { return s.tryOnce(ctx, f, moved) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errStalled = errors.New("grantd has made no progress")

// tryOnce calls f, and ends it if it stalls.
func (s *Session) tryOnce(ctx context.Context, f attempt, moved func(int64)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(s.limits.Stall, func() { cancel(errStalled) })
	defer stall.Stop()
	err := f(ctx, func(n int64) {
		stall.Reset(s.limits.Stall)
		moved(n)
	})
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return fmt.Errorf("%w for %v", errStalled, s.limits.Stall)
	}
	return err
}
