package gate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// transferMemory bounds the buffers of one transfer, and writeMemory those of all together.
	transferMemory = 64 << 20
	writeMemory    = 2 * transferMemory
	// requestCost is the least that a request counts for, so that the same bounds limit the requests in flight.
	requestCost = transferMemory / storage.InFlight
	// smallCopy is the size below which reading and writing an object is quicker than copying it as one part.
	smallCopy = 1 << 20
	// lingering is how long requests may go on once the caller has left, so that they end before its locks do.
	lingering = 5 * time.Second
)

var (
	// errOutrun means that someone else wrote to a key between the check of its condition and the write.
	errOutrun = errors.New("another writer was first")
	// errMoved means that stored bytes, or an upload, went away during a write. A new attempt will find out more.
	errMoved = storage.MarkUnexplained(&api.Error{
		Code: api.CodeUnavailable, Message: "the bucket changed while the cut was being written", Hint: "send the cut again",
	})
)

// target is an object to write.
type target struct {
	key     string
	header  storage.Header
	content content
	// id is the write id in the header. A key that can only ever hold these bytes has none, and no condition.
	id string
	// expect is the version that key must hold, or "" for none.
	expect string
	// sha256, if set, is checked before the object appears, and path is what to call the object if that fails.
	sha256, path string
	// hash has all the bytes pass through grantd, for their digest, even if the store could copy them.
	hash bool
	// proceed, if set, may call off a multipart upload at the last moment.
	proceed func() error
	// done is called once, and may fail the transfer. Its error is errOutrun, errMoved, or one that callers may see.
	done func(written, error) error
}

// written is the outcome of a write. sha256 is known if all the bytes passed through grantd.
type written struct {
	version, sha256 string
	// data is the whole content, if it was in memory. It is valid only during done.
	data []byte
}

// transfer writes many objects at once in bounded memory. One goroutine calls write, in the order of the sender's bytes.
type transfer struct {
	g        *Gate
	bucket   string
	enforced storage.Conditions
	sender   *inflow
	memory   *semaphore.Weighted
	jobs     sync.WaitGroup
	// retained is what the transfer has taken of the gate's lendRoom.
	retained atomic.Int64
	trials   trialWrites

	// alive ends with the first failure, or when the caller leaves. No new request starts after that.
	alive context.Context
	fail  context.CancelCauseFunc
	// requests outlives alive.
	requests context.Context
	close    func()
}

// newTransfer returns a transfer, which must be closed.
func (g *Gate) newTransfer(ctx context.Context, bucket string, enforced storage.Conditions, sender *inflow) *transfer {
	t := &transfer{g: g, bucket: bucket, enforced: enforced, sender: sender, memory: semaphore.NewWeighted(transferMemory)}
	t.alive, t.fail = context.WithCancelCause(ctx)
	var cancel context.CancelFunc
	t.requests, cancel = context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(lingering, cancel) })
	t.close = func() { stop(); cancel(); t.fail(nil); g.writes.lendRoom.Release(t.retained.Swap(0)) }
	return t
}

// wait returns once every write so far is done, with the transfer's first failure.
func (t *transfer) wait() error {
	t.jobs.Wait()
	return context.Cause(t.alive)
}

// check fails the transfer if err is not nil.
func (t *transfer) check(err error) {
	if err != nil {
		t.fail(err)
	}
}

// write takes o's inline bytes from the sender and starts to store it. It does nothing once the transfer has failed.
func (t *transfer) write(o *target) {
	from, size := o.content.whole(), o.content.size()
	mayCopy := o.sha256 == "" && !o.hash && !slices.ContainsFunc(o.content, func(s span) bool { return s.from != nil && !t.enforced.CanCopy(*s.from) })
	copies := mayCopy && from != nil
	switch {
	case t.alive.Err() != nil:
	// The condition on a copy's source also guards its target when they are the same.
	case copies && size <= storage.MaxCopy && (o.id == "" || t.enforced.CopyTarget || from.Key == o.key):
		t.check(t.copy(o, *from))
	case size > partSize || copies && size >= smallCopy:
		t.check(t.multipart(o, mayCopy))
	default:
		t.check(t.put(o))
	}
}

func (t *transfer) copy(o *target, from storage.Object) error {
	release, err := t.reserve(copyCost(from.Size))
	if err != nil {
		return err
	}
	header := o.header
	header.ReplaceTags = t.enforced.Tags && header.Metadata != nil
	t.jobs.Go(func() {
		defer release()
		version, err := t.g.store.Copy(t.requests, t.bucket, o.key, from, header, o.condition(t.enforced.CopyTarget))
		t.finish(o, written{version: version}, err)
	})
	return nil
}

func (t *transfer) put(o *target) error {
	b, err := t.receive(o.content)
	if err != nil {
		return err
	}
	t.jobs.Go(func() {
		defer b.release()
		if err := o.content.fetch(t.requests, t.g.store, t.bucket, b.data, b.scratch); err != nil {
			t.finish(o, written{}, err)
			return
		}
		sum := sha256.Sum256(b.data)
		w := written{sha256: hex.EncodeToString(sum[:]), data: b.data}
		err := o.verify(w.sha256)
		if err == nil {
			w.version, err = t.g.store.Put(t.requests, t.bucket, o.key, b.data, o.header, o.condition(t.enforced.Write))
		}
		t.finish(o, w, err)
	})
	return nil
}

// finish tells o how its write ended. A failed condition may be the work of this very write, whose first reply was lost.
func (t *transfer) finish(o *target, w written, err error) {
	if storage.Gone(err) {
		clash := errors.Is(err, storage.ErrClash)
		var now storage.Object
		now, err = t.g.store.Head(t.requests, t.bucket, o.key)
		switch {
		case err != nil && !errors.Is(err, storage.ErrNotFound):
		case err == nil && (o.id == "" || now.Metadata[metaWriteID] == o.id):
			w.version = now.ETag
		case o.id != "" && (clash || now.ETag != o.expect):
			err = errOutrun
		default:
			err = errMoved
		}
	}
	t.check(o.done(w, err))
}

func (o *target) condition(enforced bool) storage.Condition {
	if o.id == "" || !enforced {
		return storage.Condition{}
	}
	return storage.Expect(o.expect)
}

func (o *target) verify(sum string) error {
	if cmp.Or(o.sha256, sum) == sum {
		return nil
	}
	return &api.Error{
		Code:    api.CodeInvalid,
		Message: fmt.Sprintf("cannot write %q: its bytes have the SHA-256 %s, not %s", o.path, sum, o.sha256),
	}
}

// copyCost makes large copies count for more, because they are the store's work.
func copyCost(size int64) int64 { return size / 16 }

// reserve waits until size bytes are free, in this transfer and in the gate.
func (t *transfer) reserve(size int64) (release func(), err error) {
	size = max(size, requestCost)
	if err := t.memory.Acquire(t.alive, size); err != nil {
		return nil, err
	}
	if err := t.g.writes.memory.Acquire(t.alive, size); err != nil {
		t.memory.Release(size)
		return nil, err
	}
	return func() { t.g.writes.memory.Release(size); t.memory.Release(size) }, nil
}

// writeBuffer has room for some content, and for the scratch space that fetching it needs.
type writeBuffer struct {
	data, scratch []byte
	release       func()
}

// writeBuffers has a pool of *[]byte for each power of two.
var writeBuffers [bits.UintSize]sync.Pool

// receive returns a buffer that holds all of c but its stored spans.
func (t *transfer) receive(c content) (*writeBuffer, error) {
	size := c.size()
	need := size
	if c.storedSpans() > 1 {
		need *= 2
	}
	class := bits.Len64(uint64(max(need, 1) - 1))
	release, err := t.reserve(1 << class)
	if err != nil {
		return nil, err
	}
	room, ok := writeBuffers[class].Get().(*[]byte)
	if !ok {
		room = new(make([]byte, 1<<class))
	}
	b := &writeBuffer{(*room)[:size], (*room)[size:need], func() { writeBuffers[class].Put(room); release() }}
	if err := c.receive(b.data, t.sender); err != nil {
		b.release()
		return nil, err
	}
	return b, nil
}
