package staging

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestManyChangesAreCutEarlyAndWaitOnlyForACutThatWorks(t *testing.T) {
	a, err := Open(t.TempDir(), Options{Quota: 1 << 20, CutAt: 3})
	check(t, err)
	defer a.Close()
	files := 0
	create := func(n int, open bool) {
		for range n {
			files++
			in := a.New(api.Attr{Mode: api.TypeFile}, "")
			check(t, a.Update(func(tx *Tx) {
				if open {
					tx.Unclosed(in)
				}
				tx.Bind(fmt.Sprint(files), in)
			}))
		}
	}
	want := func(when string, due, behind bool) {
		t.Helper()
		if got := len(a.CutDue()) > 0; got != due || a.Behind() != behind {
			t.Errorf("%s: due %v, behind %v", when, got, a.Behind())
		}
	}
	create(3, true)
	want("with open files", true, false)
	if cut, err := a.Cut(Timed); cut != nil || err != nil {
		t.Fatalf("a cut took open files: %v", err)
	}
	create(2, false)
	want("not counting those", false, false)
	create(1, false)
	want("with a cut's worth", true, false)
	cut, err := a.Cut(Timed)
	check(t, err)
	want("as the cut begins", false, false)
	create(3, false)
	want("with the next cut full", true, true)
	a.SetFailing(true)
	want("in an outage", true, false)
	a.SetFailing(false)
	check(t, cut.Complete(slices.Repeat([]api.Result{{Outcome: api.Published, Version: "v1"}}, 3)))
	want("after the cut", true, false)
}

func TestARemovalIsForgottenOnceNoListingIsOlder(t *testing.T) {
	a, err := Open(t.TempDir(), Options{Quota: 1 << 20})
	check(t, err)
	defer a.Close()
	a.Track("f", a.Stored(api.Entry{Path: "f", Version: "v1", Attr: api.Attr{Mode: api.TypeFile}}))
	check(t, a.Update(func(tx *Tx) { tx.Bind("f", nil) }))
	before := a.Epoch()
	cut, err := a.Cut(Timed)
	check(t, err)
	check(t, cut.Complete([]api.Result{{Outcome: api.Published}}))
	a.ForgetRemoved(before)
	if _, follows := a.Version("f", nil, before); follows {
		t.Error("a listing from before the removal would bring the file back")
	}
	a.ForgetRemoved(a.Epoch())
	if len(a.slots)+len(a.removed) > 0 {
		t.Errorf("%d slots are left", len(a.slots))
	}
}
