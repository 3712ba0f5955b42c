package objects

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// joined returns spans with neighbours that continue each other made one.
func joined(spans Content) (out Content) {
	for _, s := range spans {
		if n := len(out) - 1; s.From == nil && n >= 0 && out[n].From == nil && out[n].Inline == s.Inline {
			out[n].Size += s.Size
		} else {
			if s.From == nil {
				s.Offset = 0
			}
			out = out.Append(s)
		}
	}
	return out
}

func TestPartsCoverTheContentWithinS3sLimits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	source := &storage.Object{Size: 2 * api.MaxFileSize}
	for round := range 400 {
		var c Content
		for scale := int64(1) << (10 + rng.IntN(28)); len(c) < 1+round%50; {
			s := Span{Size: 1 + rng.Int64N(scale), Inline: rng.IntN(4) == 0}
			if !s.Inline && rng.IntN(4) > 0 {
				s.From, s.Offset = source, rng.Int64N(api.MaxFileSize)
			}
			if c.Size()+s.Size > api.MaxFileSize {
				break
			}
			c = append(c, s)
		}
		mayCopy := round%3 > 0
		parts := c.split(mayCopy)
		if len(parts) > storage.MaxParts {
			t.Fatalf("round %d: %d parts", round, len(parts))
		}
		var all Content
		for i, p := range parts {
			size := p.Size()
			if size == 0 || size < storage.MinPart && i < len(parts)-1 || !p.copied && 2*size > transferMemory {
				t.Fatalf("round %d: part %d of %d has %d bytes", round, i, len(parts), size)
			}
			if p.copied && (!mayCopy || len(p.Content) != 1 || p.Content[0].From == nil) {
				t.Fatalf("round %d: part %d is a copy of %+v", round, i, p.Content)
			}
			all = append(all, p.Content...)
		}
		if !reflect.DeepEqual(joined(all), joined(c)) {
			t.Fatalf("round %d: the parts of %+v are %+v", round, c, parts)
		}
	}
}
