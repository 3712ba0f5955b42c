package staging

import (
	"encoding/binary"
	"errors"

	"github.com/grantfs/grantfs/grantd/api"
)

// codec turns records into bytes or, if reading is set, bytes into records. One function lays out each type for both.
type codec struct {
	bytes   []byte
	reading bool
	short   bool // a read ran past the end
}

func decode(transaction []byte) ([]record, error) {
	var records []record
	for c := (codec{bytes: transaction, reading: true}); len(c.bytes) > 0; {
		var r record
		c.record(&r)
		if c.short {
			return nil, errors.New("a transaction ends within a record")
		}
		records = append(records, r)
	}
	return records, nil
}

func (c *codec) record(r *record) {
	number(c, &r.Inode)
	if optional(c, &r.Origin) {
		c.texts(&r.Origin.Path, &r.Origin.Version)
		number(c, &r.Origin.Size)
	}
	if optional(c, &r.Meta) {
		m := r.Meta
		number(c, &m.Mode)
		number(c, &m.Ino)
		number(c, &m.Mtime)
		number(c, &m.Ctime)
		number(c, &m.Size)
		c.texts(&m.Target)
		extended := m.Owner != "" || m.Xattrs != ""
		c.flags(&m.Empty, &m.Unclosed, &m.Synced, &m.Closing, &m.Damaged, &extended)
		if extended {
			c.texts((*string)(&m.Owner), (*string)(&m.Xattrs))
		}
	}
	summed := r.Unsynced != nil
	if optional(c, &r.Extent, &summed, &r.Checkpoint) {
		c.extent(r.Extent)
	}
	if summed {
		if c.reading {
			r.Unsynced = new(checksum)
		}
		c.extent(&r.Unsynced.extent)
		number(c, &r.Unsynced.CRC)
		c.flags(&r.Unsynced.Scattered)
	}
	inlines := r.Inline != nil
	if optional(c, &r.Slot, &inlines) {
		s := r.Slot
		c.texts(&s.Path, &s.Base, &s.Hold)
		c.flags(&s.Unread, &s.WasDir, &s.HeldPut, &s.Dirty, &s.Touched, &s.Rebound, &s.Fsynced)
	}
	if inlines {
		if c.reading {
			r.Inline = new(inline)
		}
		number(c, &r.Inline.Spool)
		number(c, &r.Inline.Off)
		c.texts(&r.Inline.Bytes)
	}
	earlier := r.Cut != nil && len(r.Cut.Earlier) > 0
	if optional(c, &r.Cut, &earlier) {
		c.cut(r.Cut)
	}
	if earlier && r.Cut != nil {
		c.earlier(r.Cut)
	}
	for i := range list(c, &r.Results) {
		c.result(&r.Results[i])
	}
}

func (c *codec) cut(r *cutRecord) {
	c.texts(&r.ID)
	if c.reading {
		r.Holds = map[string]string{}
	}
	for i := range list(c, &r.Paths) {
		hold := r.Holds[r.Paths[i]]
		c.texts(&r.Paths[i], &hold)
		if c.reading && hold != "" {
			r.Holds[r.Paths[i]] = hold
		}
	}
}

func (c *codec) earlier(r *cutRecord) {
	if c.reading {
		r.Earlier = map[string]version{}
	}
	for _, p := range r.Paths {
		v := r.Earlier[p]
		number(c, &v)
		if c.reading && v != current {
			r.Earlier[p] = v
		}
	}
}

func (c *codec) extent(e *extent) {
	number(c, &e.Off)
	number(c, &e.Len)
	number(c, &e.Spool)
}

func (c *codec) result(r *api.Result) { c.texts((*string)(&r.Outcome), &r.Version) }

func number[T ~int | int64 | uint32 | uint64](c *codec, v *T) {
	if !c.reading {
		c.bytes = binary.AppendUvarint(c.bytes, uint64(*v))
		return
	}
	value, n := binary.Uvarint(c.bytes)
	*v, c.bytes, c.short = T(value), c.bytes[max(n, 0):], c.short || n <= 0
}

// length is the number of things that follow, each of a byte at least.
func (c *codec) length(n int) int {
	number(c, &n)
	if c.reading && (n < 0 || n > len(c.bytes)) {
		n, c.short = 0, true
	}
	return n
}

func (c *codec) texts(texts ...*string) {
	for _, s := range texts {
		if n := c.length(len(*s)); c.reading {
			*s, c.bytes = string(c.bytes[:n]), c.bytes[n:]
		} else {
			c.bytes = append(c.bytes, *s...)
		}
	}
}

func (c *codec) flags(flags ...*bool) {
	var bits uint64
	for i, set := range flags {
		if *set {
			bits |= 1 << i
		}
	}
	number(c, &bits)
	if c.reading {
		for i, set := range flags {
			*set = bits&(1<<i) != 0
		}
	}
}

// optional reports whether there is a value, for the caller to lay out. Two further flags can share its byte.
func optional[T any](c *codec, v **T, more ...*bool) bool {
	present := *v != nil
	flags := [3]*bool{&present}
	c.flags(flags[:1+copy(flags[1:], more)]...)
	if c.reading && present {
		*v = new(T)
	}
	return present
}

// list returns how many elements there are, for the caller to lay out.
func list[T any](c *codec, v *[]T) int {
	n := c.length(len(*v))
	if c.reading && n > 0 {
		*v = make([]T, n)
	}
	return n
}
