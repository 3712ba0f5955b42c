package gate

import "github.com/grantfs/grantfs/grantd/internal/storage"

// splitEqually is split for a store that wants parts of one size. It copies those that lie within one stored span.
func (c content) splitEqually(mayCopy bool) []part {
	size := max(partSize, c.size()/(storage.MaxParts-1)+1)
	if mayCopy && c.whole() != nil {
		size = max(size, storage.MaxCopy)
	}
	var parts []part
	room := int64(0)
	for _, s := range c {
		for s.size > 0 {
			if room == 0 {
				parts, room = append(parts, part{}), size
			}
			head, last := s.part(0, min(s.size, room)), &parts[len(parts)-1]
			last.content = append(last.content, head)
			// S3 copies no range of an object as small as a part may be.
			last.copied = mayCopy && len(last.content) == 1 && s.from != nil && (s.from.Size > storage.MinPart || head.size == s.from.Size)
			s, room = s.part(head.size, s.size-head.size), room-head.size
		}
	}
	return parts
}
