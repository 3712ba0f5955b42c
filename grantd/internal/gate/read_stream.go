package gate

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Stream passes size bytes of one version to write, in order, and meanwhile fetches those that follow.
func (g *Gate) Stream(ctx context.Context, run *Run, src api.Source, size int64, write func([]byte) error) error {
	refusals, err := g.check(ctx, run, []access{{Action: grant.Read, Path: src.Path, Version: src.Version}})
	if err != nil {
		return err
	}
	if refusals[0] != nil {
		return refusals[0]
	}
	group, ctx := errgroup.WithContext(ctx)
	room, turn := semaphore.NewWeighted(callReadBytes), make(chan struct{})
	close(turn)
	for end := src.Offset + size; src.Offset < end; src.Offset += index.PackSize {
		part := api.Range{Source: src, Size: min(end-src.Offset, index.PackSize)}
		mine, next, placed := turn, make(chan struct{}), make(chan struct{})
		turn = next
		r := &reading{Gate: g, run: run, ranges: []api.Range{part}, room: room}
		r.each = func(_ int, data []byte, failure *api.Error) error {
			if failure != nil {
				return failure
			}
			select {
			case <-mine:
			case <-ctx.Done():
				return ctx.Err()
			}
			err := write(data)
			if err == nil {
				close(next)
			}
			return err
		}
		group.Go(func() error {
			return r.withBuffer(ctx, part.Size, func(buf []byte) error {
				close(placed)
				return r.fromObject(ctx, 0, buf)
			})
		})
		select {
		case <-placed: // buffers are taken in order, or later parts could keep the room from the one that they wait for
		case <-ctx.Done():
			return cmp.Or(group.Wait(), ctx.Err())
		}
	}
	return group.Wait()
}
