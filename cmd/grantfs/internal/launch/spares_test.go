package launch

import (
	"fmt"
	"slices"
	"testing"
)

func TestAnOwnerWithManyKindsDropsOnlyTheirOwnSpares(t *testing.T) {
	var s Spares
	add := func(owner string, kinds int) {
		for kind := range kinds {
			added := &slot{owner: owner, kind: fmt.Sprint(owner, kind)}
			if i := slices.IndexFunc(s.slots, func(o *slot) bool { return s.mustYield(o, added) }); i >= 0 {
				s.slots = slices.Delete(s.slots, i, i+1)
			}
			s.slots = append(s.slots, added)
		}
	}
	add("quiet", 1)
	add("flooder", 100)
	if len(s.slots) != 1+maxOwnSpares || s.slots[0].owner != "quiet" {
		t.Errorf("there are %d spares, the oldest for %s", len(s.slots), s.slots[0].owner)
	}
	for owner := range 100 {
		add(fmt.Sprint("user ", owner), 1)
	}
	if len(s.slots) != maxSpares {
		t.Errorf("100 owners have %d spares", len(s.slots))
	}
}
