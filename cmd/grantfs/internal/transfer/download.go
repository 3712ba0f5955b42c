package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
)

// batchRanges makes read calls large enough for grantd to serve them from a few packs, and small enough for a modest
// tree to keep several busy.
const batchRanges = 512

// batch is the ranges of one read call, and the file that each belongs to.
type batch struct {
	ranges []api.Range
	files  []*incomingFile
	bytes  int64
}

func (x *exporter) download(ctx context.Context, files []*incomingFile) error {
	for _, f := range files {
		x.meter.total += f.missing
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	// A call takes its ranges one by one into one buffer, so few long calls touch less fresh memory than many short ones.
	batchBytes := max(x.meter.total/readers, api.MaxRangeSize)
	var next batch
	send := func() {
		b := next
		next = batch{}
		group.Go(func() error {
			return x.session.Read(groupCtx, b.ranges, func(i int, data []byte, failure error) error {
				x.meter.add(b.ranges[i].Size)
				return x.deliver(b.files[i], b.ranges[i], data, failure)
			})
		})
	}
	for _, f := range files {
		if f.missing == 0 {
			group.Go(func() error { return x.deliver(f, api.Range{}, nil, nil) })
			continue
		}
		for offset := int64(0); offset < f.entry.Size; offset += api.MaxRangeSize {
			source := api.Source{Path: f.entry.Path, Version: f.entry.Version, Offset: offset}
			r := api.Range{Source: source, Size: min(f.entry.Size-offset, api.MaxRangeSize)}
			if len(next.ranges) == batchRanges || next.bytes+r.Size > batchBytes {
				send()
			}
			next.ranges = append(next.ranges, r)
			next.files = append(next.files, f)
			next.bytes += r.Size
		}
		if groupCtx.Err() != nil {
			break
		}
	}
	if len(next.ranges) > 0 {
		send()
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}

// deliver hands a range to its file. What fails for that file alone is an omission, and what would fail for the rest
// too ends the export.
func (x *exporter) deliver(f *incomingFile, r api.Range, data []byte, failure error) error {
	whole, err := f.receive(r, data, failure)
	if whole && !f.pair.IsUpdate() {
		err = x.install(f)
	}
	switch code := api.CodeOf(err); {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), code == api.CodeRevoked, code == api.CodeExpired:
		return fmt.Errorf("cannot export %s: %w", shown(f.entry.Path), err)
	case err != nil:
		x.fail(f.pair, err)
	}
	return nil
}

// install gives a whole file its name.
func (x *exporter) install(f *incomingFile) error {
	if err := f.install(); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tally.Files++
	x.tally.Bytes += f.entry.Size
	return nil
}
