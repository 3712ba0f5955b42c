package objects

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// MetaWriteID names the metadata by which a writer recognises its own object after a lost reply.
const MetaWriteID = "grantfs-write"

// RecordOf describes a version as a listing would, from o, which is its object or a copy of that. Only the index knows
// whether another tool's metadata counts, so that is ignored.
func RecordOf(path, version string, o storage.Object) *index.Record {
	if o.Metadata[MetaWriteID] == "" {
		o.Metadata = nil
	}
	return &index.Record{Path: path, Version: version, Size: o.Size, Attr: index.AttrOf(o)}
}

// smallCopy is the size below which reading and writing an object is quicker than copying it as one part.
const smallCopy = 1 << 20

var (
	// ErrLostRace means that someone else wrote to a key between the check of its condition and the write.
	ErrLostRace = errors.New("another writer was first")
	// ErrMoved means that stored bytes, or an upload, went away during a write. A new attempt will find out more.
	ErrMoved = storage.MarkUnexplained(&api.Error{
		Code: api.CodeUnavailable, Message: "the bucket changed while the cut was being written", Hint: "send the cut again",
	})
)

// Target is an object to write.
type Target struct {
	Key     string
	Header  storage.Header
	Content Content
	// WriteID is the one in Header. A key that can only ever hold these bytes has none, and is written unconditionally.
	WriteID string
	// Expect is the version that Key must hold, or "" for none.
	Expect string
	// SHA256, if set, is checked before the object appears. Name is what to call the object if that fails.
	SHA256, Name string
	// Hash has all the bytes pass through grantd, for their digest, even if the store could copy them.
	Hash bool
	// Proceed, if set, may call off a multipart upload just before it is completed.
	Proceed func() error
	// Done is called once, with ErrLostRace, ErrMoved, an error for the client, or nil. Its own error fails the transfer.
	Done func(Written, error) error
}

// Written is the outcome of a write.
type Written struct {
	Version string
	// SHA256 is known if all the bytes passed through grantd.
	SHA256 string
	// Data is the whole content, if it was in memory. It is valid only during Done.
	Data []byte
}

// Transfer writes many objects of one workspace at once. One goroutine calls Write, in the order of the body's bytes.
type Transfer struct {
	Workspace grant.Workspace
	Enforced  storage.Conditions
	// Active ends with the first failure, or when the caller leaves. No new request starts after that.
	Active context.Context
	// Requests outlasts Active, so that a failure does not cut off other requests and leave their outcome unknown.
	Requests context.Context

	client  *Client
	body    *Body
	buffers *semaphore.Weighted
	jobs    sync.WaitGroup
	trials  trialWrites
	fail    context.CancelCauseFunc
	end     func()

	mu sync.Mutex
	// retained releases what Retain has taken.
	retained []func()
}

// NewTransfer returns a transfer, which must be closed. body may be nil if no content is inline.
func (c *Client) NewTransfer(ctx context.Context, ws grant.Workspace, enforced storage.Conditions, body *Body) *Transfer {
	t := &Transfer{Workspace: ws, Enforced: enforced, client: c, body: body, buffers: semaphore.NewWeighted(transferMemory)}
	t.Active, t.fail = context.WithCancelCause(ctx)
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(lock.Linger, cancel) })
	t.Requests = requests
	t.end = func() {
		stop()
		cancel()
	}
	return t
}

// Close ends the transfer's requests, and frees what it has retained.
func (t *Transfer) Close() {
	t.end()
	t.fail(nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, release := range t.retained {
		release()
	}
	t.retained = nil
}

// Go runs a job that Wait waits for, and whose error fails the transfer.
func (t *Transfer) Go(job func() error) { t.jobs.Go(func() { t.Check(job()) }) }

// Wait returns once every write and job so far is done, with the transfer's first failure.
func (t *Transfer) Wait() error {
	t.jobs.Wait()
	return context.Cause(t.Active)
}

// Check fails the transfer if err is not nil.
func (t *Transfer) Check(err error) {
	if err != nil {
		t.fail(err)
	}
}

// Write takes o's inline bytes from the body and starts to store it. It does nothing once the transfer has failed.
func (t *Transfer) Write(o *Target) {
	from, size := o.Content.Whole(), o.Content.Size()
	uncopyable := func(s Span) bool { return s.From != nil && !t.Enforced.CanCopy(*s.From) }
	mayCopy := o.SHA256 == "" && !o.Hash && !slices.ContainsFunc(o.Content, uncopyable)
	copies := mayCopy && from != nil
	switch {
	case t.Active.Err() != nil:
	// The condition on a copy's source also guards its target when they are the same.
	case copies && size <= storage.MaxCopy && (o.WriteID == "" || t.Enforced.CopyTarget || from.Key == o.Key):
		t.Check(t.copy(o, *from))
	case size > PartSize || copies && size >= smallCopy:
		t.Check(t.multipart(o, mayCopy))
	default:
		t.Check(t.put(o))
	}
}

func (t *Transfer) copy(o *Target, from storage.Object) error {
	release, err := t.Reserve(copyCost(from.Size))
	if err != nil {
		return err
	}
	header := o.Header
	header.ReplaceTags = t.Enforced.Tags && header.Metadata != nil
	t.jobs.Go(func() {
		defer release()
		version, err := t.client.Copy(t.Requests, t.Workspace.Bucket, o.Key, from, header, o.condition(t.Enforced.CopyTarget))
		t.finish(o, Written{Version: version}, err)
	})
	return nil
}

func (t *Transfer) put(o *Target) error {
	b, err := t.receive(o.Content)
	if err != nil {
		return err
	}
	t.jobs.Go(func() {
		defer b.release()
		if err := t.fetch(t.Requests, o.Content, b); err != nil {
			t.finish(o, Written{}, err)
			return
		}
		sum := sha256.Sum256(b.data)
		w := Written{SHA256: hex.EncodeToString(sum[:]), Data: b.data}
		err := o.verify(w.SHA256)
		if err == nil {
			w.Version, err = t.client.Put(t.Requests, t.Workspace.Bucket, o.Key, b.data, o.Header, o.condition(t.Enforced.Write))
		}
		t.finish(o, w, err)
	})
	return nil
}

// finish tells o how its write ended. A failed condition may be the work of this very write, whose first reply was lost.
func (t *Transfer) finish(o *Target, w Written, err error) {
	// A store that refuses a large write before it has read the body may reset the connection, and so lose its own answer.
	if o.WriteID != "" && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
		if now, _ := t.client.Head(t.Requests, t.Workspace.Bucket, o.Key); now.Metadata[MetaWriteID] == o.WriteID {
			w.Version, err = now.ETag, nil
		}
	}
	if storage.Gone(err) {
		clash := errors.Is(err, storage.ErrClash)
		var now storage.Object
		now, err = t.client.Head(t.Requests, t.Workspace.Bucket, o.Key)
		switch {
		case err != nil && !errors.Is(err, storage.ErrNotFound):
		case err == nil && (o.WriteID == "" || now.Metadata[MetaWriteID] == o.WriteID):
			w.Version = now.ETag
		case o.WriteID != "" && (clash || now.ETag != o.Expect):
			err = ErrLostRace
		default:
			err = ErrMoved
		}
	}
	t.Check(o.Done(w, err))
}

// Digest returns the SHA-256 of c, whose inline bytes it takes from the body.
func (t *Transfer) Digest(c Content) (string, error) {
	sum := sha256.New()
	err := t.Stream(c, func(data []byte) error {
		_, err := sum.Write(data)
		return err
	})
	if err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Stream passes the bytes of c to write, a part at a time. It takes the inline ones from the body.
func (t *Transfer) Stream(c Content, write func([]byte) error) error {
	for _, p := range c.split(false) {
		b, err := t.receive(p.Content)
		if err != nil {
			return err
		}
		err = t.fetch(t.Active, p.Content, b)
		if err == nil {
			err = write(b.data)
		}
		b.release()
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Target) condition(enforced bool) storage.Condition {
	if o.WriteID == "" || !enforced {
		return storage.Condition{}
	}
	return storage.Expect(o.Expect)
}

func (o *Target) verify(sum string) error {
	if cmp.Or(o.SHA256, sum) == sum {
		return nil
	}
	return &api.Error{
		Code:    api.CodeInvalid,
		Message: fmt.Sprintf("cannot write %q: its bytes have the SHA-256 %s, not %s", o.Name, sum, o.SHA256),
	}
}
