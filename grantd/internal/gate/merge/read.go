package merge

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// maxRead is the size of the largest file that is compared by its bytes, or merged by line.
	maxRead = 16 << 20
	// maxMade bounds the merged files, which stay in memory until they are written.
	maxMade = 256 << 20
)

// unreadable is why a file cannot be compared or merged. It makes a conflict, and does not end the merge.
type unreadable string

func (u unreadable) Error() string { return string(u) }

// reader gets files' bytes. It is safe for concurrent use.
type reader struct {
	target    Target
	madeBytes atomic.Int64
}

func newReader(target Target) *reader { return &reader{target: target} }

// read returns no bytes for nil.
func (r *reader) read(ctx context.Context, f *File) ([]byte, error) {
	switch {
	case f == nil || f.Size == 0:
		return nil, nil
	case f.Data != nil:
		return f.Data, nil
	case f.Target != "":
		return []byte(f.Target), nil
	case f.Size > maxRead:
		return nil, unreadable(fmt.Sprintf("it is over %d MiB", maxRead>>20))
	}
	data, err := r.target.Read(ctx, &f.Record)
	if api.CodeOf(err) == api.CodeStale {
		return nil, unreadable("the version that they began with is gone")
	}
	return data, err
}

func (r *reader) readAll(ctx context.Context, files ...*File) ([][]byte, error) {
	data := make([][]byte, len(files))
	group, ctx := errgroup.WithContext(ctx)
	for i, f := range files {
		group.Go(func() (err error) {
			data[i], err = r.read(ctx, f)
			return err
		})
	}
	return data, group.Wait()
}

// made returns a file that the merge has made.
func (r *reader) made(data []byte, attr api.Attr) (*File, error) {
	if r.madeBytes.Add(int64(len(data))) > maxMade {
		return nil, &api.Error{
			Code: api.CodeInvalid, Message: fmt.Sprintf("cannot merge more than %d MiB of text that both sides have changed", maxMade>>20),
			Hint: "merge fewer forks at once",
		}
	}
	return &File{Record: index.Record{Size: int64(len(data)), Attr: attr}, Data: append([]byte{}, data...)}, nil
}
