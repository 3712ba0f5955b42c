package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

// BenchmarkForks sets work in a fork beside the same in the workspace, with 20 ms added to each S3 request. Each operation
// is whole commands, from their start to their end.
func BenchmarkForks(b *testing.B) {
	const write = "for d in $(seq 20); do mkdir -p src/$d; head -c 400K /dev/urandom | split -b 4K - src/$d/; done"
	r := rig.New(b, rig.Options{Timeout: time.Hour})
	image := r.Debian()
	r.Put("files-10/1/1", "x")
	r.Sh(rig.BucketDir, `for i in {2..10}; do ln files-10/1/1 files-10/1/$i; done
		mkdir -p files-1000000/1; for i in {1..1000}; do ln files-10/1/1 files-1000000/1/$i; done
		for i in {2..1000}; do if ((i % 50 == 0)); then cp -a files-1000000/1 files-1000000/$i; from=$i; else cp -al files-1000000/${from:-1} files-1000000/$i; fi; done`).OK()
	r.Proxy.SetDelay(20 * time.Millisecond)
	run := func(r *rig.Rig, workspace, script string, flags ...string) {
		args := append([]string{"run", "--workspace", workspace, "--agent", rig.Agent, "--write", "src", "--capture", "off"}, flags...)
		r.Grantfs(append(args, image, "--", "sh", "-ec", script)...).OK()
	}
	for _, files := range []int{10, 1_000_000} {
		b.Run(fmt.Sprint("make-and-read-one-of-", files), func(b *testing.B) {
			for b.Loop() {
				r.For(b).Sh("/", fmt.Sprintf("grantfs ws cat --grant $(grantfs grant mint --workspace %s/files-%d --agent a --read / --fork %s) 1/1",
					rig.Workspace, files, api.NewID())).Prints("x")
			}
		})
	}
	for place, flags := range map[string][]string{"workspace": nil, "fork": {"--fork", "f"}} {
		var workspace string
		b.Run("write-2000-files/"+place, func(b *testing.B) {
			for b.Loop() {
				workspace = rig.Workspace + "/" + api.NewID()
				run(r.For(b), workspace, write, flags...)
			}
		})
		b.Run("read-2000-files/"+place, func(b *testing.B) {
			for b.Loop() {
				r.For(b).EmptyCache()
				run(r.For(b), workspace, "tar c src | cat > /dev/null", flags...)
			}
		})
	}
	b.Run("merge-2000-files", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			workspace := rig.Workspace + "/" + api.NewID()
			run(r.For(b), workspace, write, "--fork", "f")
			b.StartTimer()
			r.For(b).Grantfs("fork", "merge", "--workspace", workspace, "f").OK()
		}
	})
}
