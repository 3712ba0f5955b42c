package storage

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cenkalti/backoff/v5"
)

const maxTries = 8

// attempt makes one request, which f must be able to repeat from its start, reply body included. Transient failures
// are tried again for a few seconds and then end as api.CodeUnavailable. verb completes "cannot … in bucket B".
func attempt[T any](ctx context.Context, s *Store, verb, bucket string, f func(context.Context) (T, error)) (T, error) {
	growStack(0)
	var zero T
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return zero, err
	}
	defer s.slots.Release(1) // held through pauses, which eases a store that asks for less
	if ctx.Value(patienceKey{}) == nil {
		ctx = withPatience(ctx, s.stall)
	}
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier, pause.MaxInterval = 20*time.Millisecond, 2, time.Second
	out, err := backoff.Retry(ctx, func() (T, error) {
		out, err := f(ctx)
		if s.builtin && errorCode(err) == "NoSuchBucket" {
			if err = s.createBucket(ctx, bucket); err == nil {
				out, err = f(ctx)
			}
		}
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
	return zero, classify(err, verb, bucket)
}

// growStack gives a new goroutine, in one cheap step, the stack that the SDK's fifty layers need. Growing it on the way
// down, with every frame to adjust each time, took a tenth of grantd's CPU in a cold read.
//
//go:noinline
func growStack(i int) byte {
	var frame [40 << 10]byte
	return frame[i]
}

func (s *Store) createBucket(ctx context.Context, bucket string) error {
	_, err := s.s3.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket})
	if statusOf(err) == http.StatusConflict { // another request was first
		return nil
	}
	return err
}

type patienceKey struct{}

// withPatience sets the stall timeout, for requests during which the store works long in silence.
func withPatience(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, d)
}

// watchdog ends a request that waits too long on the store. Time spent waiting on grantd's own side does not count.
type watchdog struct{ next s3.HTTPClient }

func (w watchdog) Do(req *http.Request) (*http.Response, error) {
	patience := req.Context().Value(patienceKey{}).(time.Duration) // set by attempt
	ctx, cancel := context.WithCancelCause(req.Context())
	sending := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer sending.Stop()
	req = req.WithContext(ctx)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = &requestBody{req.Body, sending, patience}
	}
	resp, err := w.next.Do(req)
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	receiving := time.AfterFunc(patience, func() { cancel(errStalled) })
	receiving.Stop()
	resp.Body = &replyBody{resp.Body, receiving, patience, cancel}
	return resp, nil
}

type requestBody struct {
	io.ReadCloser
	timer    *time.Timer
	patience time.Duration
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.timer.Stop() { // once the reply has come, the timer stays stopped
		defer b.timer.Reset(b.patience)
	}
	return b.ReadCloser.Read(p)
}

type replyBody struct {
	io.ReadCloser
	timer    *time.Timer
	patience time.Duration
	cancel   context.CancelCauseFunc
}

func (b *replyBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errCutShort
	}
	return n, err
}

func (b *replyBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
