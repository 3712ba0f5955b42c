package objects

import "github.com/grantfs/grantfs/grantd/internal/storage"

// PartSize is the size of the largest object that is written in one request, and of most parts.
const PartSize = 8 << 20

// part is one part of a multipart upload. A copied part has a single span, and the store fills it by itself.
type part struct {
	Content
	copied bool
}

// split divides c into parts. If mayCopy is set, long stored spans become copied parts.
func (c Content) split(mayCopy bool) []part {
	least := max(storage.MinPart, c.Size()/(storage.MaxParts-1)+1)
	full := max(PartSize, least)
	var parts []part
	var open Content
	var filled int64
	closePart := func() {
		parts = append(parts, part{Content: open})
		open, filled = nil, 0
	}
	for _, s := range c {
		for s.Size > 0 {
			size := s.Size
			lacking := max(least-filled, 0)
			worthCopying := mayCopy && s.From != nil && (s.Size >= lacking+least || filled == 0 && s.Size >= least || c.Whole() != nil)
			switch {
			case worthCopying && filled == 0:
				if size >= storage.MaxCopy+least {
					size = storage.MaxCopy
				}
				parts = append(parts, part{Content{s.Slice(0, size)}, true})
			case worthCopying: // the open part takes only what it needs to reach S3's minimum
				size = lacking
				if size > 0 {
					open = append(open, s.Slice(0, size))
				}
				closePart()
			default:
				size = min(size, full-filled)
				open = append(open, s.Slice(0, size))
				filled += size
				if filled == full {
					closePart()
				}
			}
			s = s.Slice(size, s.Size-size)
		}
	}
	if filled > 0 {
		closePart()
	}
	return parts
}

// splitEqually is split for a store that wants parts of one size. It copies those that lie within one stored span.
func (c Content) splitEqually(mayCopy bool) []part {
	size := max(PartSize, c.Size()/(storage.MaxParts-1)+1)
	if mayCopy && c.Whole() != nil {
		size = max(size, storage.MaxCopy)
	}
	var parts []part
	var room int64
	for _, s := range c {
		for s.Size > 0 {
			if room == 0 {
				parts = append(parts, part{})
				room = size
			}
			head := s.Slice(0, min(s.Size, room))
			last := &parts[len(parts)-1]
			last.Content = append(last.Content, head)
			// S3 copies a range only from an object that is larger than the smallest part.
			last.copied = mayCopy && len(last.Content) == 1 && s.From != nil && (s.From.Size > storage.MinPart || head.Size == s.From.Size)
			s = s.Slice(head.Size, s.Size-head.Size)
			room -= head.Size
		}
	}
	return parts
}
