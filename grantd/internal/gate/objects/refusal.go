package objects

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// maxKeyFailures is how many attempts may fail at one key without explanation before that counts as a refusal. Each
	// attempt has tried its request several times.
	maxKeyFailures = 4
	// maxJobFailures is how many attempts at a job may fail so in a row, at no key in particular. With a node's pauses
	// between attempts, that takes about ten minutes.
	maxJobFailures = 100
	// failuresLast is how long after the latest failure the count starts again.
	failuresLast = 10 * time.Minute
)

// failureCount counts the unexplained failures of a key or a job.
type failureCount struct {
	n      int
	latest time.Time
}

// countFailure notes an unexplained failure, and returns how many there have been under that name.
func (c *Client) countFailure(name string) int {
	count, _ := c.failures.Get(name)
	if time.Since(count.latest) > failuresLast {
		count.n = 0
	}
	c.failures.Add(name, failureCount{count.n + 1, time.Now()})
	return count.n + 1
}

// keepsFailing notes an unexplained failure at key, and reports whether there have been too many.
func (c *Client) keepsFailing(bucket, key string) bool {
	return c.countFailure(bucket+"/"+key) >= maxKeyFailures
}

// LimitRetries returns err, which is how an attempt at a job has ended. After too many unexplained failures in a row it
// returns an error that clients do not retry. An outage is explained, and is waited out however long it takes.
func (c *Client) LimitRetries(job string, err error) error {
	if !storage.Unexplained(err) {
		c.failures.Remove(job)
		return err
	}
	attempts := c.countFailure(job)
	if attempts < maxJobFailures {
		return err
	}
	failure, _ := errors.AsType[*api.Error](err)
	message := fmt.Sprintf("gave up after %d attempts: %s", attempts, failure.Message)
	return &api.Error{Code: api.CodeInternal, Message: message, Hint: "see the store's log"}
}

// IsKeyFailure reports whether err is a request's own failure, at a store that otherwise serves the workspace. An outage,
// or a grantd that has lost its rights, is no reason to hold a run's changes: they wait on the node.
func (t *Transfer) IsKeyFailure(err error) bool {
	if !storage.Refused(err) && !storage.Unexplained(err) || errors.Is(err, context.Cause(t.Active)) {
		return false
	}
	return t.TryWrite(storage.Encryption{}) == nil
}

// Refuses reports whether err means that the store will not serve key, however often it is asked.
func (t *Transfer) Refuses(key string, err error) bool {
	return t.IsKeyFailure(err) && (storage.Refused(err) || t.client.keepsFailing(t.Workspace.Bucket, key))
}

// trialWrites caches the outcomes of a transfer's TryWrite.
type trialWrites struct {
	mu       sync.Mutex
	outcomes map[storage.Encryption]error
}

// TryWrite finds out whether the reserved area takes an object with that encryption.
func (t *Transfer) TryWrite(e storage.Encryption) error {
	t.trials.mu.Lock()
	defer t.trials.mu.Unlock()
	if err, known := t.trials.outcomes[e]; known {
		return err
	}
	bucket, key := t.Workspace.Bucket, t.Workspace.Key(ProbeDir+api.NewID())
	_, err := t.client.Put(t.Requests, bucket, key, nil, storage.Header{Own: storage.Properties{Encryption: e}}, storage.Condition{})
	if err == nil {
		LogCleanup(t.client.Delete(t.Requests, bucket, storage.Object{Key: key}))
	}
	if t.trials.outcomes == nil {
		t.trials.outcomes = map[storage.Encryption]error{}
	}
	t.trials.outcomes[e] = err
	return err
}

// ExplainRefusal returns the store's cause, and the way out if one is known. The store's own message may name any key of
// the request, so it is included only if quote is set.
func ExplainRefusal(err error, quote bool) (cause, hint string) {
	code, message := storage.Cause(err)
	switch {
	case errors.Is(err, ErrMoved):
		cause = "it keeps losing the upload, or the stored bytes"
	case code == "":
		cause = "its replies keep breaking off"
	case quote && message != "":
		cause = fmt.Sprintf("%.64s: %.400s", code, message)
	default:
		cause = fmt.Sprintf("%.64s", code)
	}
	hint = "see the store's log"
	if failure, ok := errors.AsType[*api.Error](err); ok && !storage.Unexplained(err) && failure.Hint != "" {
		hint = failure.Hint
	}
	return strings.Map(printable, cause), hint
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}
