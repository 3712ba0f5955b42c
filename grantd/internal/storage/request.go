package storage

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cenkalti/backoff/v5"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

// The retries of one request last a few seconds, which covers a dropped connection or a burst of throttling. A longer
// outage is reported, because nodes wait for those without holding one of grantd's request slots.
const (
	maxTries   = 8
	firstPause = 20 * time.Millisecond
	maxPause   = time.Second
)

// request is the state that the tries of one S3 operation share.
type request struct {
	// verb completes "cannot … in bucket B".
	verb, bucket string
	// copied is how many bytes the store has to copy on its own side before it answers.
	copied int64
	// creates has the properties of the object that the request creates, if it creates one. adapt may change them.
	creates *Properties
	// withCRC marks a Put that carries a CRC-32, which adapt may replace with an MD5.
	withCRC bool

	tries int
	// latest is the try that is under way, or the last one.
	latest *try
	// beforeEncryption is the refusal that made the request name the bucket's default encryption.
	beforeEncryption *refusal
	// refusedCRC means that the request has an MD5 because the store refused it with a CRC.
	refusedCRC bool
	// stalled means that a try has timed out. The store may only be slow, so later tries wait longer.
	stalled bool
}

// option binds an SDK operation to one try: it sets the bucket's region and the HTTP client that watches for stalls.
type option = func(*s3.Options)

// operation calls the SDK with the option that it is given, and reads the whole reply.
type operation[T any] func(context.Context, option) (T, error)

// send runs an operation, and retries transient failures until they end as api.CodeUnavailable. The SDK's own retries
// are not used, because they end when a reply begins and so cannot repeat a download that is cut short.
func send[T any](ctx context.Context, s *Store, r *request, op operation[T]) (T, error) {
	var zero T
	if err := fair.Step(ctx, 1); err != nil {
		return zero, err
	}
	release, err := s.slots.Acquire(ctx, 1)
	if err != nil {
		return zero, err
	}
	// The slot is held through pauses, which lowers the load on a store that is throttling.
	defer release()
	growStack()
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier, pause.MaxInterval = firstPause, 2, maxPause
	out, err := backoff.Retry(ctx, func() (T, error) {
		out, err := sendAdapting(ctx, s, r, op)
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

// growStack makes the goroutine's stack large enough for an SDK operation. Most requests run on a new goroutine, whose stack
// would otherwise be doubled and copied several times from deep inside the middleware, where each copy is costly.
//
//go:noinline
func growStack() {
	var frame [16 << 10]byte
	runtime.KeepAlive(&frame)
}

// sendOnce makes one try. A failure that the store explains is returned as a *refusal.
func sendOnce[T any](ctx context.Context, s *Store, r *request, op operation[T]) (T, error) {
	var zero T
	region, err := s.client.regionOf(ctx, r.bucket)
	if err != nil {
		return zero, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t := &try{store: s, region: region, timeout: r.stallTimeout(s.stall), cancel: cancel}
	defer t.stopTimer()
	r.latest = t
	r.tries++
	out, err := op(ctx, t.bind)
	if err != nil {
		r.stalled = r.stalled || errors.Is(context.Cause(ctx), errStalled)
		return zero, t.explain(err)
	}
	s.learn(r)
	return out, nil
}

const (
	// slowestCopy is the fewest bytes that a store is expected to copy in a second.
	slowestCopy = 2 << 20
	// stallFactor multiplies the timeout once a request has stalled, so that a store that is merely slow gets to answer.
	stallFactor = 4
)

// stallTimeout returns how long the next try may go without progress.
func (r *request) stallTimeout(base time.Duration) time.Duration {
	if r.stalled {
		base *= stallFactor
	}
	return base + time.Duration(r.copied/slowestCopy)*time.Second
}

func errOf[T any](_ T, err error) error { return err }

// optional returns a field for the SDK, which leaves out nil and would send an empty string.
func optional(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

func (s *Store) createBucket(ctx context.Context, bucket string) error {
	s.creating.Lock() // versitygw fails one of two calls that overlap
	defer s.creating.Unlock()
	_, err := sendOnce(ctx, s, &request{bucket: bucket}, func(ctx context.Context, try option) (*s3.CreateBucketOutput, error) {
		return s.client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket}, try)
	})
	if statusOf(err) == http.StatusConflict { // another request created it first
		return nil
	}
	return err
}
