package api_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestXattrsFitInMetadata(t *testing.T) {
	largest := map[string]string{}
	for i := range api.MaxXattrs {
		largest[string(rune('a'+i))] = ""
	}
	largest["a"] = strings.Repeat("\xff", api.MaxXattrBytes-api.MaxXattrs)
	x, err := api.NewXattrs(largest)
	if err != nil || len(x) > 1024 || !x.Valid() || !maps.Equal(x.Values(), largest) {
		t.Errorf("got %q, %v", x, err)
	}
	largest["b"] = "x"
	if _, err := api.NewXattrs(largest); err == nil {
		t.Error("a byte over the limit is accepted")
	}
	for _, bad := range []api.Xattrs{"YQ", ":", "YQ:,YQ:", "Yg:,YQ:", "YQ:\r\n", "AA:"} {
		if bad.Valid() {
			t.Errorf("%q is valid", bad)
		}
	}
}

func TestAnOwnerHasOneSpelling(t *testing.T) {
	for owner, want := range map[api.FileOwner]bool{"0:4294967295": true, "": false, "1": false, "01:1": false, "-1:1": false, "1:1\n": false} {
		if _, _, ok := owner.IDs(); ok != want {
			t.Errorf("%q: want %t", owner, want)
		}
	}
}
