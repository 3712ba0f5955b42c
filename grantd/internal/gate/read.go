package gate

import (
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
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Bytes that are on their way from the store to clients: for one call, and for all together.
const (
	callReadBytes = 2 * api.MaxRangeSize
	gateReadBytes = 64 << 20
)

// versionForm keeps a client's version plain text in an If-Match header.
var versionForm = regexp.MustCompile(`^[!#-+\--~]{1,256}$`)

// bigBuffers spares the collector the buffers of packs and of large files, which nodes read in ranges of this size.
var bigBuffers = sync.Pool{New: func() any { return new([index.PackSize]byte) }}

// Read calls each once for every range, in any order but never concurrently, with bytes of exactly the version that was
// named or with that range's own failure. data is valid only during the call.
func (g *Gate) Read(ctx context.Context, run *Run, req api.ReadRequest, each func(index int, data []byte, failure *api.Error) error) error {
	if err := checkCount(len(req.Ranges), api.MaxRanges, "ranges"); err != nil {
		return err
	}
	accesses := make([]access, len(req.Ranges))
	for i, r := range req.Ranges {
		if err := checkRange(r); err != nil {
			return err
		}
		accesses[i] = access{Action: grant.Read, Path: r.Path, Version: r.Version}
	}
	refusals, err := g.check(ctx, run, accesses)
	if err != nil {
		return err
	}
	r := &reading{Gate: g, run: run, ranges: req.Ranges, each: each, room: semaphore.NewWeighted(callReadBytes)}
	var allowed []int
	for i, refusal := range refusals {
		if refusal == nil && req.Ranges[i].Size > 0 {
			allowed = append(allowed, i)
		} else if err := r.answer(i, nil, refusal); err != nil {
			return err
		}
	}
	spans, loose := r.plan(ctx, allowed)
	if err := r.fetch(ctx, spans, loose); err != nil {
		return err
	}
	return r.fetch(ctx, nil, r.missed)
}

func checkRange(r api.Range) error {
	e := &api.Error{Code: api.CodeInvalid}
	switch {
	case r.Size < 0 || r.Size > api.MaxRangeSize || r.Offset < 0 || r.Offset > math.MaxInt64-api.MaxRangeSize:
		e.Message = fmt.Sprintf("cannot read %d bytes at offset %d of %.200q", r.Size, r.Offset, r.Path)
		e.Hint = fmt.Sprintf("a range has up to %d bytes, and no negative offset", api.MaxRangeSize)
	case !versionForm.MatchString(r.Version):
		e.Message = fmt.Sprintf("cannot read %.200q: %.80q is not a version", r.Path, r.Version)
		e.Hint = "take the version from list or stat"
	default:
		return nil
	}
	return e
}

// reading is one call of Read.
type reading struct {
	*Gate
	run    *Run
	ranges []api.Range
	room   *semaphore.Weighted
	// away is set once the store is unavailable. The remaining ranges then fail without each waiting for it.
	away atomic.Pointer[api.Error]

	mu      sync.Mutex
	each    func(int, []byte, *api.Error) error
	failure error // of each, which is not called again
	missed  []int // ranges that their packs could not serve
}

func (r *reading) answer(i int, data []byte, failure *api.Error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = r.each(i, data, failure)
	}
	return r.failure
}

// fetch serves spans from their packs, and loose ranges from their objects.
func (r *reading) fetch(ctx context.Context, spans []packSpan, loose []int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for _, s := range spans {
		group.Go(func() error {
			return r.withBuffer(ctx, s.end-s.start, func(buf []byte) error { return r.fromPack(ctx, s, buf) })
		})
	}
	for _, i := range loose {
		group.Go(func() error {
			return r.withBuffer(ctx, r.ranges[i].Size, func(buf []byte) error { return r.fromObject(ctx, i, buf) })
		})
	}
	return group.Wait()
}

// withBuffer lends f a buffer as soon as the call and the gate have room for it.
func (r *reading) withBuffer(ctx context.Context, size int64, f func([]byte) error) error {
	pooled := index.PackSize/2 < size && size <= index.PackSize
	weight := size
	if pooled {
		weight = index.PackSize
	}
	for _, room := range []*semaphore.Weighted{r.room, r.readRoom} {
		if err := room.Acquire(ctx, weight); err != nil {
			return err
		}
		defer room.Release(weight)
	}
	if !pooled {
		return f(make([]byte, size))
	}
	buf := bigBuffers.Get().(*[index.PackSize]byte)
	defer bigBuffers.Put(buf)
	return f(buf[:size])
}

func (r *reading) fromObject(ctx context.Context, i int, buf []byte) error {
	if away := r.away.Load(); away != nil {
		return r.answer(i, nil, away)
	}
	src, ws := r.ranges[i].Source, r.run.Claims.Workspace
	err := storage.ErrNotFound
	if !isHeld(src.Version) {
		err = r.store.Get(ctx, ws.Bucket, ws.Key(src.Path), src.Version, src.Offset, buf)
	}
	if storage.Gone(err) {
		err = r.readKept(ctx, r.run, src, buf)
	}
	failure, _ := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		return r.answer(i, buf, nil)
	case storage.Gone(err):
		failure = &api.Error{
			Code:    api.CodeStale,
			Message: fmt.Sprintf("cannot read %q: version %s was replaced or deleted, and is not in history", src.Path, src.Version),
			Hint:    "open the file again",
		}
	case errors.Is(err, storage.ErrRange):
		failure = &api.Error{
			Code:    api.CodeInvalid,
			Message: fmt.Sprintf("cannot read %q: it ends before byte %d", src.Path, src.Offset+int64(len(buf))),
		}
	case failure == nil:
		return err
	case storage.Refused(err):
		cause, hint := explainRefusal(err, true)
		failure = &api.Error{Code: failure.Code, Message: fmt.Sprintf("cannot read %q: the store refuses (%s)", src.Path, cause), Hint: hint}
	case failure.Code == api.CodeUnavailable:
		r.away.Store(failure)
	}
	return r.answer(i, nil, failure)
}
