package transfer

import (
	"cmp"
	"context"
	"io"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
)

// readers is how many read calls are in flight. Each holds one range in memory, so this bounds a transfer's memory.
const readers = 8

// ranges cuts size bytes of a file, from offset on, into the largest ranges that grantd serves.
func ranges(file api.Entry, offset, size int64) iter.Seq[api.Range] {
	return func(yield func(api.Range) bool) {
		for end := offset + size; offset < end; offset += api.MaxRangeSize {
			source := api.Source{Path: file.Path, Version: file.Version, Offset: offset}
			if !yield(api.Range{Source: source, Size: min(end-offset, api.MaxRangeSize)}) {
				return
			}
		}
	}
}

// Read calls each exactly once for every range, with its bytes or with a failure that trying again will not cure. After
// a broken connection it asks only for what is still missing. data is valid only during the call.
func (s *Session) Read(ctx context.Context, batch []api.Range, each func(index int, data []byte, failure error) error) error {
	done := make([]bool, len(batch))
	return s.retry(ctx, func(ctx context.Context, moved func(int64)) error {
		var missing []api.Range
		var indexes []int
		for i, r := range batch {
			if !done[i] {
				missing, indexes = append(missing, r), append(indexes, i)
			}
		}
		if len(missing) == 0 {
			return nil
		}
		moved(int64(len(batch) - len(missing))) // this attempt starts where the last one ended
		var away error
		err := s.run.Read(ctx, missing, func(i int, data []byte, failure error) error {
			if api.CodeOf(failure) == api.CodeUnavailable {
				away = failure
				return nil
			}
			defer moved(1)
			done[indexes[i]] = true
			return each(indexes[i], data, failure)
		})
		if err != nil {
			return err
		}
		return away
	})
}

// Copy writes to w, in order, up to size bytes of one version of a file from offset on. A negative size means all.
func (s *Session) Copy(ctx context.Context, w io.Writer, file api.Entry, offset, size int64) error {
	switch file.Type() {
	case api.TypeDir:
		return invalid("cannot read %s: it is a directory", shown(file.Path))
	case api.TypeSymlink:
		return invalid("cannot read %s: it is a link to %s, and links are not followed", shown(file.Path), shown(file.Target))
	}
	if rest := file.Size - offset; size < 0 || size > rest {
		size = rest
	}
	outer := ctx
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	// Each range waits with its bytes until the one before it has been written.
	next := make(chan struct{})
	close(next)
	for r := range ranges(file, offset, size) {
		turn, written := next, make(chan struct{})
		next = written
		group.Go(func() error {
			return s.Read(ctx, []api.Range{r}, func(_ int, data []byte, failure error) error {
				if failure != nil {
					return failure
				}
				select {
				case <-ctx.Done():
					return context.Cause(ctx)
				case <-turn:
				}
				if _, err := w.Write(data); err != nil {
					return err
				}
				close(written)
				return nil
			})
		})
		if ctx.Err() != nil {
			break
		}
	}
	return cmp.Or(group.Wait(), context.Cause(outer))
}
