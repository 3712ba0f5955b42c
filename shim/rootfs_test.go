package shim

import (
	"reflect"
	"slices"
	"testing"

	"github.com/containerd/containerd/api/types"

	"github.com/grantfs/grantfs/overlaycapture"
)

func TestPinOverlay(t *testing.T) {
	root := &types.Mount{Type: "overlay", Options: []string{"metacopy=on", "upperdir=/u", "lowerdir=/b:/a", "redirect_dir=on"}}
	got, err := pinOverlay([]*types.Mount{root})
	if want := (overlaycapture.Overlay{Upper: "/u", Lowers: []string{"/b", "/a"}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if want := []string{"upperdir=/u", "lowerdir=/b:/a", "metacopy=off", "redirect_dir=off"}; !slices.Equal(root.Options, want) {
		t.Errorf("got the options %q", root.Options)
	}
	for name, rootfs := range map[string][]*types.Mount{
		"a directory":     nil,
		"native":          {{Type: "bind", Source: "/s"}},
		"a view":          {{Type: "overlay", Options: []string{"lowerdir=/b:/a"}}},
		"a further mount": {root, {Type: "bind", Source: "/s", Target: "/data"}},
	} {
		if _, err := pinOverlay(rootfs); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
