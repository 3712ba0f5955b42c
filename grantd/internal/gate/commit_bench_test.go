package gate_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// The tree has the size of the one in docs/performance.md.
const treeFiles, treeFileSize = 2354, 9 << 10

// measure times each cut that prepare returns, behind a store that takes 20 ms to answer.
func measure(tb *testing.B, prepare func(b *bench) (send func())) {
	b := newBench(tb)
	b.probed()
	requests := 0
	for tb.Loop() {
		tb.StopTimer()
		b.ws.Prefix = api.NewID()
		b.S3.Proxy.SetDelay(0)
		send := prepare(b)
		b.S3.Proxy.SetDelay(20 * time.Millisecond)
		b.S3.Proxy.Forget()
		tb.StartTimer()
		send()
		requests = b.S3.Proxy.Count()
	}
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	tb.ReportMetric(float64(must(strconv.Atoi(string(peak))))/1024, "peak-MiB") // of the process so far, proxy included
	tb.ReportMetric(float64(requests), "requests")
}

func (b *bench) sender(edits ...edit) func() {
	run := b.start(everything)
	return func() { b.commit(run, api.Published, edits...) }
}

func newTree(files int) (edits []edit) {
	data := noise(1, treeFileSize+files)
	for i := range files {
		edits = append(edits, writeOf(fmt.Sprintf("src/pkg%d/f%d.go", i/16, i), "", data[i:i+treeFileSize]))
	}
	return edits
}

// streamer sends one file of that size without ever holding it.
func (b *bench) streamer(path string, size int) func() {
	run, cut := b.start(everything), &parcelOf(putOf(path, "", inline(size))).Cut
	return func() {
		b.expectOutcomes(must(b.Commits.Commit(b.ctx, run, cut, io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size)))).Results, api.Published)
	}
}

func BenchmarkCommit(tb *testing.B) {
	onTree := func(change func(path, version string) []edit) func(*bench) func() {
		return func(b *bench) func() {
			var edits []edit
			tree := newTree(1000)
			for i, r := range b.commit(b.start(everything), api.Published, tree...) {
				edits = append(edits, change(tree[i].Path, r.Version)...)
			}
			return b.sender(edits...)
		}
	}
	for _, c := range []struct {
		name    string
		prepare func(*bench) func()
	}{
		{"create", func(b *bench) func() { return b.sender(writeOf("src/f", "", "new")) }},
		{"replace", func(b *bench) func() { return b.sender(writeOf("src/f", b.put("src/f", "old"), "new")) }},
		{"untar", func(b *bench) func() { return b.sender(newTree(treeFiles)...) }},
		{"delete1000", onTree(func(path, version string) []edit { return []edit{deleteOf(path, version)} })},
		{"rename1000", onTree(func(path, version string) []edit {
			return []edit{putOf("moved/"+path, "", stored(path, version, 0, treeFileSize)), deleteOf(path, version)}
		})},
		{"512MiB", func(b *bench) func() { return b.streamer("big", 512*mib) }},
		{"5GiB", func(b *bench) func() { return b.streamer("big", 5<<30) }},
		{"fifty", func(b *bench) func() {
			var senders []func()
			for i := range 50 {
				senders = append(senders, b.streamer(fmt.Sprint("big", i), 40*mib))
			}
			return func() {
				var all sync.WaitGroup
				for _, send := range senders {
					all.Go(send)
				}
				all.Wait()
			}
		}},
	} {
		tb.Run(c.name, func(tb *testing.B) { measure(tb, c.prepare) })
	}
}
