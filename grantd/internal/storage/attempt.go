package storage

import (
	"context"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const maxTries = 8

// attempt makes a request and has read make sense of a successful reply. Transient failures of either are tried again
// for a few seconds, and then end as api.CodeUnavailable.
func attempt[T any](ctx context.Context, s *Store, r *request, read func(*http.Response) (T, error)) (T, error) {
	var zero T
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return zero, err
	}
	defer s.slots.Release(1) // held through pauses, which eases a store that asks for less
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier, pause.MaxInterval = 20*time.Millisecond, 2, time.Second
	out, err := backoff.Retry(ctx, func() (T, error) {
		out, err := exchangeAdapting(ctx, s, r, read)
		if err != nil && !transient(err) {
			err = backoff.Permanent(err)
		}
		return out, err
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(max(2*s.stall, defaultStall)))
	switch {
	case err == nil:
		return out, nil
	case ctx.Err() != nil:
		return zero, ctx.Err()
	}
	return zero, classify(err, r.verb, r.bucket)
}

// perform is attempt for a request whose success is all that matters.
func (s *Store) perform(ctx context.Context, r *request) error {
	return errOf(attempt(ctx, s, r, readNothing))
}

func errOf[T any](_ T, err error) error { return err }

func readNothing(*http.Response) (struct{}, error) { return struct{}{}, nil }

func (s *Store) createBucket(ctx context.Context, bucket string) error {
	s.creating.Lock() // versitygw fails one of two that overlap
	defer s.creating.Unlock()
	_, err := exchange(ctx, s, &request{method: http.MethodPut, bucket: bucket}, readNothing)
	if statusOf(err) == http.StatusConflict { // another request was first
		return nil
	}
	return err
}
