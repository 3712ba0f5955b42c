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
	if want := (overlaycapture.Overlay{Upper: "/u", Lowers: []string{"/b", "/a"}}); err != nil || !reflect.DeepEqual(got.Overlay, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if want := []string{"upperdir=/u", "lowerdir=/b:/a", "metacopy=off", "redirect_dir=off"}; !slices.Equal(root.Options, want) {
		t.Errorf("got the options %q", root.Options)
	}
	for name, mounts := range map[string][]*types.Mount{
		"native":          {{Type: "bind", Source: "/s"}},
		"a view":          {{Type: "overlay", Options: []string{"lowerdir=/b:/a"}}},
		"a further mount": {root, {Type: "bind", Source: "/s", Target: "/data"}},
	} {
		if _, err := pinOverlay(mounts); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestDockerRoot(t *testing.T) {
	const layer, snapshot = "/my data/overlay2/c", "/s/snapshots/9"
	inLayer := rootfs{
		overlaycapture.Overlay{Upper: layer + "/diff", Lowers: []string{"/my data/overlay2/l/B", "/my data/overlay2/l/A"}},
		"/my data/overlay2/grantfs",
	}
	inSnapshot := rootfs{overlaycapture.Overlay{Upper: snapshot + "/fs", Lowers: []string{"/s/snapshots/2/fs", "/s/snapshots/1/fs"}}, "/s/grantfs"}
	for _, c := range []struct {
		dir, options string
		want         rootfs
	}{
		{layer + "/merged", `rw,lowerdir=/my\040data/overlay2/l/B:/my\040data/overlay2/l/A,upperdir=/my\040data/overlay2/c/diff`, inLayer},
		{layer + "/merged", "rw,lowerdir=l/B:l/A,upperdir=c/diff,workdir=c/work", inLayer},
		{"/d/rootfs/overlayfs/c", "rw,lowerdir=2/fs:1/fs,upperdir=/s/snapshots/9/fs", inSnapshot},
		{"/d/rootfs/overlayfs/c", "rw,lowerdir+=/s/snapshots/2/fs,lowerdir+=/s/snapshots/1/fs,upperdir=/s/snapshots/9/fs", inSnapshot},
		{layer + "/merged", "ro,lowerdir=l/B:l/A", rootfs{}},
		{"/home/me/root", "rw,lowerdir=/,upperdir=/home/me/upper", rootfs{}}, // its parent must not be moved
	} {
		if got, err := dockerRoot(c.dir, c.options); !reflect.DeepEqual(got, c.want) || (err == nil) != (c.want.Upper != "") {
			t.Errorf("%s: got %+v, %v", c.options, got, err)
		}
	}
}
