package mask

import "slices"

// Stream masks bytes that arrive in parts. Its zero value is ready.
type Stream struct {
	// raw is the end of the last part, with which a credential starts, and masked the same with credentials overwritten.
	raw, masked []byte
}

// Next takes in a part, and returns what can now be passed on. That may be the part itself. The mask may grow between parts.
func (s *Stream) Next(m Mask, part []byte) []byte {
	if len(m) == 0 && len(s.raw) == 0 {
		return part
	}
	raw, masked := slices.Concat(s.raw, part), slices.Concat(s.masked, part)
	m.apply(masked, raw)
	ready := len(raw) - m.partialMatch(raw)
	s.raw, s.masked = raw[ready:], masked[ready:]
	return masked[:ready:ready]
}

// End returns what Next has held back.
func (s *Stream) End() []byte {
	rest := s.masked
	*s = Stream{}
	return rest
}
