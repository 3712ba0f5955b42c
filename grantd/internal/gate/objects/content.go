package objects

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Span is a run of bytes in an object that is to be written. With none of From, Inline and Text, they are zeros.
type Span struct {
	Size int64
	// From has the bytes at Offset. An object that is written only once needs no ETag.
	From   *storage.Object
	Offset int64
	// Inline bytes come from the request's body.
	Inline bool
	// Text has the bytes at Offset, in memory.
	Text string
}

// SpanOf returns all of an object's bytes.
func SpanOf(o storage.Object) Span { return Span{Size: o.Size, From: &o} }

// Slice returns the size bytes at offset within s.
func (s Span) Slice(offset, size int64) Span {
	s.Offset += offset
	s.Size = size
	return s
}

// Content is the bytes of an object, or of one of its parts.
type Content []Span

// Size returns the number of bytes.
func (c Content) Size() (size int64) {
	for _, s := range c {
		size += s.Size
	}
	return size
}

// Slice returns the size bytes at offset within c, or as many of them as c has.
func (c Content) Slice(offset, size int64) (part Content) {
	for _, s := range c {
		if size <= 0 {
			break
		}
		if n := min(s.Size-offset, size); n > 0 {
			part = append(part, s.Slice(offset, n))
			size -= n
		}
		offset = max(offset-s.Size, 0)
	}
	return part
}

func (c Content) inlineSize() (size int64) {
	for _, s := range c {
		if s.Inline {
			size += s.Size
		}
	}
	return size
}

// StoredSpans returns how many spans come from other objects.
func (c Content) StoredSpans() (n int) {
	for _, s := range c {
		if s.From != nil {
			n++
		}
	}
	return n
}

// Append adds next, or lengthens the last span if next continues that one's stored bytes.
func (c Content) Append(next Span) Content {
	if n := len(c) - 1; n >= 0 && next.From != nil && next.From == c[n].From && next.Offset == c[n].Offset+c[n].Size {
		c[n].Size += next.Size
		return c
	}
	return append(c, next)
}

// Whole returns the stored object that has exactly these bytes, or nil.
func (c Content) Whole() *storage.Object {
	if len(c) == 1 && c[0].From != nil && c[0].Size == c[0].From.Size {
		return c[0].From
	}
	return nil
}

// fillLocal fills in buf all but the stored spans. It begins with the inline bytes, which move to their places last first.
func (c Content) fillLocal(buf []byte) {
	inline := c.inlineSize()
	for _, s := range slices.Backward(c) {
		at := int64(len(buf)) - s.Size
		switch {
		case s.Inline:
			inline -= s.Size
			if inline < at {
				copy(buf[at:], buf[inline:][:s.Size])
			}
		case s.Text != "":
			copy(buf[at:], s.Text[s.Offset:])
		case s.From == nil:
			clear(buf[at:])
		}
		buf = buf[:at]
	}
}

// fillStored fills in buf the stored spans. Spans that lie as far apart in their source as in buf, as those around a
// database's changed pages do, come in one request through scratch, which is as long as buf if there are several spans.
func (c Content) fillStored(ctx context.Context, store *storage.Store, bucket string, buf, scratch []byte) error {
	type source struct {
		from  *storage.Object
		shift int64
	}
	type extent struct{ start, end int64 }
	groups := map[source][]extent{}
	var at int64
	for _, s := range c {
		if s.From != nil {
			src := source{s.From, s.Offset - at}
			groups[src] = append(groups[src], extent{at, at + s.Size})
		}
		at += s.Size
	}
	get := func(ctx context.Context, src source, into []byte) error {
		start, end := groups[src][0].start, groups[src][len(groups[src])-1].end
		return store.Get(ctx, bucket, src.from.Key, src.from.ETag, start+src.shift, into[start:end])
	}
	var lone []source
	for src, extents := range groups {
		if len(extents) == 1 {
			lone = append(lone, src)
			continue
		}
		if err := get(ctx, src, scratch); err != nil {
			return err
		}
		for _, e := range extents {
			copy(buf[e.start:e.end], scratch[e.start:e.end])
		}
	}
	if len(lone) == 1 {
		return get(ctx, lone[0], buf)
	}
	return Parallel(ctx, lone, func(ctx context.Context, src source) error { return get(ctx, src, buf) })
}

// Fill reads content, all of which is stored, into buf.
func (c *Client) Fill(ctx context.Context, bucket string, content Content, buf []byte) error {
	var scratch []byte
	if len(content) > 1 {
		scratch = make([]byte, len(buf))
	}
	return content.fillStored(ctx, c.Store, bucket, buf, scratch)
}

// Body is the bytes that follow a request. It fails unless there are exactly as many as the request declares.
type Body struct {
	r    io.Reader
	left int64
	// spool has the bytes that Peek has read.
	spool *os.File
}

// NewBody returns a body that must have size bytes.
func NewBody(r io.Reader, size int64) *Body { return &Body{r: r, left: size} }

// Peek copies the next size bytes to a file in dir, from which they can be read until Close. The body still yields them.
// It can be called once.
func (b *Body) Peek(dir string, size int64) (_ io.ReaderAt, err error) {
	b.spool, err = os.CreateTemp(dir, "cut")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(b.spool.Name()); err != nil {
		return nil, err
	}
	_, err = io.CopyN(b.spool, b.r, size)
	if _, local := errors.AsType[*os.PathError](err); local {
		return nil, err
	}
	b.r = io.MultiReader(io.NewSectionReader(b.spool, 0, size), b.r)
	return b.spool, b.advance(0, err)
}

// Close frees what Peek has taken.
func (b *Body) Close() {
	if b.spool != nil {
		_ = b.spool.Close() // it has no name, and nothing in it is needed
	}
}

// Fill reads the next len(buf) bytes.
func (b *Body) Fill(buf []byte) error {
	_, err := io.ReadFull(b.r, buf)
	return b.advance(int64(len(buf)), err)
}

// Read is Fill as an io.Reader.
func (b *Body) Read(buf []byte) (int, error) {
	if err := b.Fill(buf); err != nil {
		return 0, err
	}
	return len(buf), nil
}

// Skip discards the next size bytes.
func (b *Body) Skip(size int64) error {
	_, err := io.CopyN(io.Discard, b.r, size)
	return b.advance(size, err)
}

func (b *Body) advance(size int64, err error) error {
	b.left -= size
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return &api.Error{Code: api.CodeInvalid, Message: "the cut came with fewer bytes than its changes name"}
	case err != nil:
		return &api.Error{Code: api.CodeUnavailable, Message: "the cut's bytes stopped arriving: " + err.Error()}
	case b.left == 0 && size > 0:
		if n, _ := io.ReadFull(b.r, make([]byte, 1)); n > 0 {
			return &api.Error{Code: api.CodeInvalid, Message: "the cut came with more bytes than its changes name"}
		}
	}
	return nil
}
