package view

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// minPackedRanges is the fewest for which a pack can save more requests than its index costs.
	minPackedRanges = 4
	// maxPackGap is cheaper to read past than another request.
	maxPackGap = 256 << 10
)

// packSpan is the bytes of one pack that one request fetches. It may hold files that the run cannot read; only its members
// are passed on.
type packSpan struct {
	start, end int64
	members    []packedRange
}

// packedRange is a range whose file is in a pack.
type packedRange struct {
	index.Record
	position int
}

// plan divides the ranges at those positions into spans of packs, and those that come from their own objects.
func (r *rangeReader) plan(ctx context.Context, positions []int) (spans []packSpan, unpacked []int) {
	var small []int
	var sources []api.Source
	for _, i := range positions {
		if r.ranges[i].Offset+r.ranges[i].Size > index.MaxPacked {
			unpacked = append(unpacked, i)
		} else {
			small = append(small, i)
			sources = append(sources, r.ranges[i].Source)
		}
	}
	if len(small) < minPackedRanges {
		return nil, positions
	}
	records, err := r.findPacked(ctx, sources)
	if err != nil { // the objects can be read without the index
		return nil, positions
	}
	r.packing = true
	var members []packedRange
	for j, i := range small {
		if rec := records[j]; r.ranges[i].Offset+r.ranges[i].Size <= rec.Size && rec.Size <= index.MaxPacked {
			members = append(members, packedRange{rec, i})
		} else {
			unpacked = append(unpacked, i)
		}
	}
	return coalesce(members), unpacked
}

// findPacked prefers the packs that reads have left, because the index goes on naming a cut's pack after it has expired.
func (r *rangeReader) findPacked(ctx context.Context, sources []api.Source) ([]index.Record, error) {
	ws := r.run.Claims.Workspace
	records := r.Packer.Find(ctx, ws, sources)
	if !slices.Contains(records, index.Record{}) {
		return records, nil
	}
	ofCuts, err := r.Index.Packed(ctx, ws, sources)
	for i := range records {
		records[i] = cmp.Or(records[i], ofCuts[i])
	}
	return records, err
}

func coalesce(members []packedRange) []packSpan {
	slices.SortFunc(members, func(a, b packedRange) int {
		return cmp.Or(cmp.Compare(a.Pack.Name, b.Pack.Name), cmp.Compare(a.Pack.Offset, b.Pack.Offset))
	})
	var spans []packSpan
	for _, m := range members {
		start, end := m.Pack.Offset, m.Pack.Offset+m.Size
		n := len(spans) - 1
		if n < 0 || spans[n].members[0].Pack.Name != m.Pack.Name || start-spans[n].end > maxPackGap || end-spans[n].start > index.PackSize {
			spans = append(spans, packSpan{start: start})
		}
		last := &spans[len(spans)-1]
		last.end = max(last.end, end)
		last.members = append(last.members, m)
	}
	return spans
}

// fromPack serves the members whose bytes in the pack have the digest that the index has, and leaves the others as missed.
func (r *rangeReader) fromPack(ctx context.Context, s packSpan, buf []byte) error {
	ws := r.run.Claims.Workspace
	err := r.Objects.Get(ctx, ws.Bucket, s.members[0].Pack.Key(ws), "", s.start, buf)
	if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == api.CodeUnavailable {
		r.outage.Store(failure)
	}
	for _, m := range s.members {
		file := buf[m.Pack.Offset-s.start:][:m.Size]
		if err != nil || !m.Holds(file) {
			r.mu.Lock()
			r.missed = append(r.missed, m.position)
			r.mu.Unlock()
			continue
		}
		want := r.ranges[m.position]
		if err := r.answer(m.position, file[want.Offset:][:want.Size], nil); err != nil {
			return err
		}
	}
	return nil
}
