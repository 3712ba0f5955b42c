package gate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// maxSetbacks is how many attempts may fail at one key without explanation before that counts as a refusal. Each has
	// tried its request several times.
	maxSetbacks = 4
	// maxRunSetbacks is how many of a run's attempts in a row may fail so at no key in particular. With a node's pauses that
	// takes about ten minutes.
	maxRunSetbacks = 100
	// setbacksLast is how long a failure is remembered.
	setbacksLast       = 10 * time.Minute
	rememberedSetbacks = 4096
)

// setbacks counts a key's or a run's unexplained failures.
type setbacks struct {
	count  int
	latest time.Time
}

// countSetback notes an unexplained failure, and returns how many there have been under that name.
func (g *Gate) countSetback(name string) int {
	s, _ := g.writes.setbacks.Get(name)
	if time.Since(s.latest) > setbacksLast {
		s.count = 0
	}
	g.writes.setbacks.Add(name, setbacks{s.count + 1, time.Now()})
	return s.count + 1
}

// keepsFailing notes an unexplained failure at key, and reports whether there have been too many.
func (g *Gate) keepsFailing(bucket, key string) bool {
	return g.countSetback(bucket+"/"+key) >= maxSetbacks
}

// limitRetries returns how an attempt at the job of that name has ended, as an error that is not tried again if too many in a row have
// failed without explanation. An outage is waited out however long it takes.
func (g *Gate) limitRetries(name string, err error) error {
	if !storage.Unexplained(err) {
		g.writes.setbacks.Remove(name)
		return err
	}
	attempts := g.countSetback(name)
	if attempts < maxRunSetbacks {
		return err
	}
	failure, _ := errors.AsType[*api.Error](err)
	return &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("gave up after %d attempts: %s", attempts, failure.Message), Hint: "see the store's log"}
}

// blamesKey reports whether err is a request's own failure at a store that otherwise serves the workspace. An outage, or a
// grantd that has lost its rights, is no reason to hold a run's changes: they wait on the node.
func (t *transfer) blamesKey(ws grant.Workspace, err error) bool {
	if !storage.Refused(err) && !storage.Unexplained(err) || errors.Is(err, context.Cause(t.alive)) {
		return false
	}
	return t.tryWrite(ws, storage.Encryption{}) == nil
}

// refuses reports whether err means that the store will not serve key, however often it is asked.
func (t *transfer) refuses(ws grant.Workspace, key string, err error) bool {
	return t.blamesKey(ws, err) && (storage.Refused(err) || t.g.keepsFailing(ws.Bucket, key))
}

// trialWrites has the outcome of a transfer's trial of each encryption.
type trialWrites struct {
	mu       sync.Mutex
	outcomes map[storage.Encryption]error
}

// tryWrite finds out whether the reserved area takes an object that is encrypted so.
func (t *transfer) tryWrite(ws grant.Workspace, e storage.Encryption) error {
	t.trials.mu.Lock()
	defer t.trials.mu.Unlock()
	if err, known := t.trials.outcomes[e]; known {
		return err
	}
	key := ws.Key(probeDir + api.NewID())
	_, err := t.g.store.Put(t.requests, ws.Bucket, key, nil, storage.Header{Own: storage.Properties{Encryption: e}}, storage.Condition{})
	if err == nil {
		logLeftover(t.g.store.Delete(t.requests, ws.Bucket, storage.Object{Key: key}))
	}
	if t.trials.outcomes == nil {
		t.trials.outcomes = map[storage.Encryption]error{}
	}
	t.trials.outcomes[e] = err
	return err
}

// explainRefusal returns the store's cause, and the way out if one is known. The store's own words may name any key of the
// request, so they are passed on only if quoted is set.
func explainRefusal(err error, quoted bool) (cause, hint string) {
	code, message := storage.Cause(err)
	switch {
	case errors.Is(err, errMoved):
		cause = "it keeps losing the upload, or the stored bytes"
	case code == "":
		cause = "its replies keep breaking off"
	case quoted && message != "":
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

// findListed returns what a listing says of key, for a store that refuses to describe the object itself.
func findListed(ctx context.Context, store *storage.Store, bucket, key string) (storage.Object, error) {
	o, err := firstFrom(ctx, store, bucket, key)
	if err == nil && o.Key != key {
		return storage.Object{}, storage.ErrNotFound
	}
	return o, err
}

// firstFrom returns the first object whose key starts with prefix.
func firstFrom(ctx context.Context, store *storage.Store, bucket, prefix string) (first storage.Object, err error) {
	err = store.Pages(ctx, bucket, storage.Query{Prefix: prefix, Limit: firstKeys}, func(page storage.Page) error {
		if len(page.Objects) == 0 {
			return nil
		}
		first = page.Objects[0]
		if first.Key == storage.InXML(prefix) {
			first.Key = prefix
		}
		return errEnough
	})
	if err == nil || storage.BadName(err) {
		return first, storage.ErrNotFound
	}
	return first, ignore(err, errEnough)
}
