package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/spool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/ordered"
)

// Bytes that are on their way from the store to clients: for one call, and for all together.
const (
	callReadBytes = 2 * api.MaxRangeSize
	allReadBytes  = 64 << 20
)

// validVersion keeps a client's version plain text in an If-Match header.
var validVersion = regexp.MustCompile(`^[!#-+\--~]{1,256}$`)

// Read calls each once for every range, in any order but never concurrently, with bytes of exactly the version that was
// named or with that range's own failure. data is valid only during the call.
func (v *Viewer) Read(ctx context.Context, run *access.Run, req api.ReadRequest, each func(index int, data []byte, failure *api.Error) error) error {
	if err := access.CheckCount(len(req.Ranges), api.MaxRanges, "ranges"); err != nil {
		return err
	}
	reads := make([]access.Request, len(req.Ranges))
	for i, r := range req.Ranges {
		if err := checkRange(r); err != nil {
			return err
		}
		reads[i] = access.Read(r.Source)
	}
	refusals, err := v.Access.Check(ctx, run, reads)
	if err != nil {
		return err
	}
	r := &rangeReader{reader: v.newReader(run), ranges: req.Ranges, each: each}
	var allowed []int
	for i, refusal := range refusals {
		if refusal == nil && req.Ranges[i].Size > 0 {
			allowed = append(allowed, i)
		} else if err := r.answer(i, nil, refusal); err != nil {
			return err
		}
	}
	spans, unpacked := r.plan(ctx, allowed)
	if err := r.fetch(ctx, spans, unpacked); err != nil {
		return err
	}
	return r.fetch(ctx, nil, r.missed)
}

// Stream passes size bytes of one version to write, in order, and meanwhile fetches those that follow.
func (v *Viewer) Stream(ctx context.Context, run *access.Run, src api.Source, size int64, write func([]byte) error) error {
	refusals, err := v.Access.Check(ctx, run, []access.Request{access.Read(src)})
	if err != nil {
		return err
	}
	if refusals[0] != nil {
		return refusals[0]
	}
	r := v.newReader(run)
	start := func(ctx context.Context, offset, size int64) (ordered.Fetch, error) {
		buf, release, err := r.buffer(ctx, size)
		return func(deliver func([]byte) error) error {
			defer release()
			if err := r.get(ctx, api.Source{Path: src.Path, Version: src.Version, Offset: src.Offset + offset}, buf); err != nil {
				return err
			}
			return deliver(buf)
		}, err
	}
	return ordered.Copy(ctx, size, index.PackSize, callReadBytes/index.PackSize, start, write)
}

func checkRange(r api.Range) error {
	e := &api.Error{Code: api.CodeInvalid}
	switch {
	case r.Size < 0 || r.Size > api.MaxRangeSize || r.Offset < 0 || r.Offset > math.MaxInt64-api.MaxRangeSize:
		e.Message = fmt.Sprintf("cannot read %d bytes at offset %d of %.200q", r.Size, r.Offset, r.Path)
		e.Hint = fmt.Sprintf("a range has up to %d bytes, and no negative offset", api.MaxRangeSize)
	case !validVersion.MatchString(r.Version):
		e.Message = fmt.Sprintf("cannot read %.200q: %.80q is not a version", r.Path, r.Version)
		e.Hint = "take the version from list or stat"
	default:
		return nil
	}
	return e
}

// reader fetches bytes for one call, whose reads have been checked.
type reader struct {
	*Viewer
	run    *access.Run
	memory *semaphore.Weighted
	// outage is set once the store is unavailable. The remaining reads then fail without each waiting for it.
	outage atomic.Pointer[api.Error]
	// packing is set if the call has looked for its small files in packs, so that those it gets from objects are in none.
	packing bool
}

func (v *Viewer) newReader(run *access.Run) *reader {
	return &reader{Viewer: v, run: run, memory: semaphore.NewWeighted(callReadBytes)}
}

// buffer returns a buffer as soon as the call and the viewer have room for it.
func (r *reader) buffer(ctx context.Context, size int64) (buf []byte, release func(), err error) {
	b, err := spool.Allocate(size, func(size int64) (func(), error) {
		if err := r.memory.Acquire(ctx, size); err != nil {
			return nil, err
		}
		shared, err := spool.Acquire(ctx, r.readMemory, size)
		if err != nil {
			r.memory.Release(size)
			return nil, err
		}
		return func() {
			shared()
			r.memory.Release(size)
		}, nil
	})
	return b.Data, b.Release, err
}

// get fills buf from the workspace, from history, or from what the run or the run that it views holds. A failure that
// concerns only this read is an *api.Error.
func (r *reader) get(ctx context.Context, src api.Source, buf []byte) error {
	if outage := r.outage.Load(); outage != nil {
		return outage
	}
	ws := r.run.Claims.Workspace
	err := storage.ErrNotFound
	switch {
	case !held.IsVersion(src.Version):
		err = r.Objects.Get(ctx, ws.Bucket, ws.Key(src.Path), src.Version, src.Offset, buf)
		if err == nil && r.packing {
			r.Packer.Add(ws, src, buf)
		}
	case r.run.View != nil:
		err = r.History.Read(ctx, ws, r.run.View.ID, src, buf)
	}
	if storage.Gone(err) {
		err = r.History.Read(ctx, ws, r.run.ID, src, buf)
	}
	failure, _ := errors.AsType[*api.Error](err)
	switch {
	case storage.Gone(err):
		return &api.Error{
			Code:    api.CodeStale,
			Message: fmt.Sprintf("cannot read %q: version %s was replaced or deleted, and is not in history", src.Path, src.Version),
			Hint:    "open the file again",
		}
	case errors.Is(err, storage.ErrRange):
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("cannot read %q: it ends before byte %d", src.Path, src.Offset+int64(len(buf)))}
	case failure == nil:
		return err
	case storage.Refused(err):
		cause, hint := objects.ExplainRefusal(err, true)
		return &api.Error{Code: failure.Code, Message: fmt.Sprintf("cannot read %q: the store refuses (%s)", src.Path, cause), Hint: hint}
	case failure.Code == api.CodeUnavailable:
		r.outage.Store(failure)
	}
	return failure
}

// rangeReader is one call of Read.
type rangeReader struct {
	*reader
	ranges []api.Range

	mu      sync.Mutex
	each    func(int, []byte, *api.Error) error
	failure error // of each, which is not called again
	missed  []int // ranges that their packs could not serve
}

func (r *rangeReader) answer(i int, data []byte, failure *api.Error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = r.each(i, data, failure)
	}
	return r.failure
}

// fetch serves spans from their packs, and the ranges at the positions in unpacked from their objects.
func (r *rangeReader) fetch(ctx context.Context, spans []packSpan, unpacked []int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	// Buffers are taken here, so that a call that has to wait for them does not keep a goroutine for each request.
	var unstarted error
	start := func(size int64, serve func(buf []byte) error) {
		buf, release, err := r.buffer(ctx, size)
		if err != nil {
			unstarted = err
			return
		}
		group.Go(func() error {
			defer release()
			return serve(buf)
		})
	}
	for _, s := range spans {
		start(s.end-s.start, func(buf []byte) error { return r.fromPack(ctx, s, buf) })
	}
	for _, i := range unpacked {
		start(r.ranges[i].Size, func(buf []byte) error { return r.fromObject(ctx, i, buf) })
	}
	return cmp.Or(group.Wait(), unstarted)
}

func (r *rangeReader) fromObject(ctx context.Context, i int, buf []byte) error {
	err := r.get(ctx, r.ranges[i].Source, buf)
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return r.answer(i, nil, failure)
	} else if err != nil {
		return err
	}
	return r.answer(i, buf, nil)
}
