package transfer

import (
	"context"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/ordered"
)

// readers is how many read calls are in flight. Each holds one range in memory, so this bounds a transfer's memory.
const readers = 8

// Read calls each exactly once for every range, with its bytes or with a failure that trying again will not cure. After
// a broken connection it asks only for what is still missing. data is valid only during the call.
func (s *Session) Read(ctx context.Context, batch []api.Range, each func(index int, data []byte, failure error) error) error {
	read := s.run.NewResumableRead(batch)
	return s.retry(ctx, func(ctx context.Context, moved func(int64)) error {
		moved(int64(len(batch) - len(read.Missing()))) // this attempt starts where the last one ended
		return read.Attempt(ctx, nil, func(i int, data []byte, failure error) error {
			defer moved(1)
			return each(i, data, failure)
		})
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
	start := func(ctx context.Context, at, size int64) (ordered.Fetch, error) {
		part := api.Range{Source: api.Source{Path: file.Path, Version: file.Version, Offset: offset + at}, Size: size}
		return func(deliver func([]byte) error) error {
			return s.Read(ctx, []api.Range{part}, func(_ int, data []byte, failure error) error {
				if failure != nil {
					return failure
				}
				return deliver(data)
			})
		}, nil
	}
	return ordered.Copy(ctx, size, api.MaxRangeSize, readers, start, func(data []byte) error {
		_, err := w.Write(data)
		return err
	})
}

// Differences is diff.List, with the session's retries and limits.
func (s *Session) Differences(ctx context.Context, run string, paths []string) ([]diff.Difference, error) {
	return Call(ctx, s, func(ctx context.Context, client *api.RunClient) ([]diff.Difference, error) {
		return diff.List(ctx, client, run, paths)
	})
}
