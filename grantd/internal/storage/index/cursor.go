package index

import (
	"context"
	"slices"
)

// cursor walks a whole segment, one decoded block at a time. It fetches up to maxBlockRun bytes at once.
type cursor struct {
	ix      *Index
	segment segment
	blocks  []block
	// fetched is the segment's bytes from the offset at.
	fetched []byte
	at      int64
	// records is what is left of the current block. It is empty only at the end.
	records []record
}

func (ix *Index) openCursor(ctx context.Context, s segment) (*cursor, error) {
	t, err := ix.readTable(ctx, s)
	if err != nil {
		return nil, s.explain(err)
	}
	c := &cursor{ix: ix, segment: s, blocks: t.blocks, fetched: t.head}
	return c, c.fill(ctx)
}

// fill moves on to the next block if this one is used up.
func (c *cursor) fill(ctx context.Context) (err error) {
	for ; err == nil && len(c.records) == 0 && len(c.blocks) > 0; c.blocks = c.blocks[1:] {
		b := c.blocks[0]
		if b.end() > c.at+int64(len(c.fetched)) {
			c.at = b.start
			c.fetched, err = c.ix.read(ctx, c.segment, nil, b.start, max(b.end(), min(b.start+maxBlockRun, c.segment.size)))
		}
		if err == nil {
			c.records, _, err = decodeArray[record](c.fetched[b.start-c.at : b.end()-c.at])
		}
	}
	return c.segment.explain(err)
}

// nextVersions takes the records of the least key from all cursors. It returns nil at the end.
func nextVersions(ctx context.Context, cursors []*cursor) (versions, error) {
	var least *record
	for _, c := range cursors {
		if len(c.records) > 0 && (least == nil || c.records[0].Key < least.Key) {
			least = &c.records[0]
		}
	}
	var h versions
	for _, c := range cursors {
		for len(c.records) > 0 && c.records[0].Key == least.Key {
			h, c.records = append(h, c.records[0]), c.records[1:]
		}
		if err := c.fill(ctx); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(h, compareRecords)
	return h, nil
}
