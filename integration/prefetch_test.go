package integration

import (
	"fmt"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestPrefetchFollowsUse(t *testing.T) {
	const dirs, files = 10, 40
	r := rig.New(t, rig.Options{})
	for i := range dirs * files {
		r.Put(fmt.Sprintf("tree/d%d/f%02d", i/files, i%files), fmt.Sprintln("file", i))
	}
	data := []s3proxy.Match{s3proxy.Is(s3proxy.Get), s3proxy.Key("tree/")}
	m := r.Mount("--grant", r.Mint("--read", "tree"))

	m.Sh("cat tree/d3/f07").Prints("file 127")
	if n := r.Proxy.Count(data...); n != 1 {
		t.Errorf("one cat fetched %d files", n)
	}
	if n := r.Proxy.Count(s3proxy.Is(s3proxy.List)); n > 20 { // four for each name, and one to list the only directory
		t.Errorf("one cat made %d listings", n)
	}

	m.Sh("cat tree/d0/f0* > /dev/null").OK()
	r.Eventually("a scan to fetch ahead of its reader", func() bool { return r.Proxy.Count(data...) > 30 })
	if n := r.Proxy.Count(data...); n > 100 {
		t.Errorf("eleven files earned %d", n)
	}
	m.Sh("grep -r file tree | wc -l").Prints(fmt.Sprint(dirs * files))
	if n := r.Proxy.Count(data...); n != dirs*files {
		t.Errorf("reading %d files took %d requests", dirs*files, n)
	}
}
