package index

import (
	"context"
	"slices"
)

// cursor walks a whole segment, one decoded block at a time.
type cursor struct {
	segment segment
	table   *table
	// records is what is left of the current block. It is empty only at the end.
	records []record
}

func (ix *Index) openCursor(ctx context.Context, s segment) (*cursor, error) {
	data, err := ix.read(ctx, s, nil, 0, s.size)
	if err != nil {
		return nil, err
	}
	t, err := decodeTable(data, s.size)
	if err != nil {
		return nil, s.explain(err)
	}
	c := &cursor{segment: s, table: t}
	return c, c.fill()
}

// fill moves on to the next block if this one is used up.
func (c *cursor) fill() (err error) {
	for t := c.table; err == nil && len(c.records) == 0 && len(t.blocks) > 0; t.blocks = t.blocks[1:] {
		c.records, _, err = decodeArray[record](t.head[t.blocks[0].start:t.blocks[0].end()])
	}
	return c.segment.explain(err)
}

// nextVersions takes the records of the least key from all cursors. It returns nil at the end.
func nextVersions(cursors []*cursor) (versions, error) {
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
		if err := c.fill(); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(h, compareRecords)
	return h, nil
}
