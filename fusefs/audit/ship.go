package audit

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// shipBatch is the most events in one request, which keeps it well within grantd's limit on size.
const shipBatch = 1000

// Ship passes a run's events to report, in batches, from the position *sent on, and advances *sent past each batch that
// grantd accepts. read returns up to limit events from a position, and the position after them; the zero position is the
// start of the log. Calls for one log must not overlap.
//
// A power cut can take from grantd events that it has acknowledged. It then refuses a batch that would leave a gap, and
// Ship starts again from the first event.
func Ship[P int | cursor](sent *P, read func(from P, limit int) ([]receipt.Event, P, error), report func([]receipt.Event) error) error {
	for restarted := false; ; {
		batch, next, err := read(*sent, shipBatch)
		if err != nil || len(batch) == 0 {
			return err
		}
		err = report(batch)
		if api.CodeOf(err) == api.CodeConflict && !restarted {
			var start P
			next, restarted = start, true
		} else if err != nil {
			return err
		}
		*sent = next
	}
}

// Ship sends grantd the events logged so far that it may not have yet. With none, it makes no request.
func (l *Log) Ship(ctx context.Context, client *api.RunClient) error {
	l.shipping.Lock()
	defer l.shipping.Unlock()
	l.mu.Lock()
	end := l.file.Size
	l.mu.Unlock()

	read := func(at cursor, limit int) ([]receipt.Event, cursor, error) {
		var batch []receipt.Event
		r := bufio.NewReader(io.NewSectionReader(&l.file, at.offset, end-at.offset))
		for at.offset < end && len(batch) < limit {
			event, err := at.next(r)
			if err != nil {
				return nil, at, fmt.Errorf("%s: %w", l.file.Name(), err)
			}
			batch = append(batch, event)
		}
		return batch, at, nil
	}
	return Ship(&l.shipped, read, func(batch []receipt.Event) error { return client.Report(ctx, batch) })
}
