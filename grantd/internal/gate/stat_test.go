package gate_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestStatOfManyPathsSharesListings(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.seed(map[string]string{"d/dir/f": "x", "d/dir.txt": "x", "d/dir0/f": "x", "d/file": "x", "z/deep/f": "x"})
	run := b.fork(b.start(everything))
	paths, written := []string{"", "d", "d/dir", "d/dir.txt", "d/di", "d/file", "d/absent", "z/deep", "new"}, map[string]string{}
	for i := range 100 {
		name := fmt.Sprint("new/", i)
		paths, written[name] = append(paths, name), "x"
	}
	b.publish(run, written)
	var want []api.Entry
	for _, p := range paths {
		want = append(want, must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{p}}))...)
	}

	b.S3.Proxy.Forget()
	got := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: paths}))
	if len(got) != len(paths)-2 || !slices.Equal(got, want) {
		t.Errorf("together the paths give %v, and one by one %v", got, want)
	}
	if listings := b.S3.Proxy.Count(s3proxy.Is(s3proxy.List)); listings > 10 {
		t.Errorf("%d paths took %d listings", len(paths), listings)
	}
}
