package gate

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// joined returns spans with neighbours that continue each other made one.
func joined(spans content) (out content) {
	for _, s := range spans {
		if n := len(out) - 1; s.from == nil && n >= 0 && out[n].from == nil && out[n].inline == s.inline {
			out[n].size += s.size
		} else {
			if s.from == nil {
				s.offset = 0
			}
			out = out.with(s)
		}
	}
	return out
}

func TestPartsCoverTheContentWithinS3sLimits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	source := &storage.Object{Size: 2 * api.MaxFileSize}
	for round := range 400 {
		var c content
		for scale := int64(1) << (10 + rng.IntN(28)); len(c) < 1+round%50; {
			s := span{size: 1 + rng.Int64N(scale), inline: rng.IntN(4) == 0}
			if !s.inline && rng.IntN(4) > 0 {
				s.from, s.offset = source, rng.Int64N(api.MaxFileSize)
			}
			if c.size()+s.size > api.MaxFileSize {
				break
			}
			c = append(c, s)
		}
		mayCopy := round%3 > 0
		parts := c.split(mayCopy)
		if len(parts) > storage.MaxParts {
			t.Fatalf("round %d: %d parts", round, len(parts))
		}
		var all content
		for i, p := range parts {
			size := p.size()
			if size == 0 || size < storage.MinPart && i < len(parts)-1 || !p.copied && 2*size > transferMemory {
				t.Fatalf("round %d: part %d of %d has %d bytes", round, i, len(parts), size)
			}
			if p.copied && (!mayCopy || len(p.content) != 1 || p.content[0].from == nil) {
				t.Fatalf("round %d: part %d is a copy of %+v", round, i, p.content)
			}
			all = append(all, p.content...)
		}
		if !reflect.DeepEqual(joined(all), joined(c)) {
			t.Fatalf("round %d: the parts of %+v are %+v", round, c, parts)
		}
	}
}
