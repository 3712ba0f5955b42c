package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var largeMiB = flag.Int64("large-mib", 384, "the size of the file in TestLargeFile")

func TestRunningOutOfSpace(t *testing.T) {
	for name, limit := range map[string]struct {
		disk, quota string
		errno       syscall.Errno
	}{
		"full disk": {"16m", "1Gi", syscall.ENOSPC},
		"quota":     {"256m", "16Mi", syscall.EDQUOT},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Node: "state_dir: /var/lib/node\npublish_every: 1h"})
			r.SmallDisk("/var/lib/node", limit.disk)
			stored := randomBytes(1, 3<<20)
			r.Put("stored", stored)
			m := r.Mount("--grant", mintFull(r, "--disk", limit.quota))
			early := randomBytes(2, 1<<20)
			r.WriteFile(m.Path("early"), early)

			if err := os.WriteFile(m.Path("too-much"), []byte(randomBytes(3, 32<<20)), 0o644); !errors.Is(err, limit.errno) {
				t.Fatalf("writing past the limit gives %v, want %v", err, limit.errno)
			}
			if r.ReadFile(m.Path("early")) != early || r.ReadFile(m.Path("stored")) != stored {
				t.Error("with no space left, files are misread")
			}
			m.Sh("rm too-much; head -c 4M /dev/zero > later").OK()
			m.Unmount().OK()
			wantKeys(t, r, "early", "later", "stored")
			r.Holds("early", early)
			r.Holds("later", strings.Repeat("\x00", 4<<20))
		})
	}
}

func TestExitWithAFullDisk(t *testing.T) {
	for name, end := range map[string]func(*rig.Rig, *rig.Mount){
		"unmount": func(_ *rig.Rig, m *rig.Mount) { m.Unmount().OK() },
		"crash": func(r *rig.Rig, m *rig.Mount) {
			r.Check(syscall.Kill(m.PID, syscall.SIGKILL))
			r.Eventually("the recovery to finish", func() bool { return r.Sh("/var/lib/node", "ls runs").OK() == "" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Node: "state_dir: /var/lib/node\npublish_every: 1h"})
			r.SmallDisk("/var/lib/node", "24m")
			m := r.Mount("--grant", mintFull(r))
			// The cut's record lists all these paths, and does not fit in the space that the journal has left.
			deep := strings.Repeat(strings.Repeat("d", 250)+"/", 3)
			m.Sh("mkdir -p " + deep + "; (cd " + deep + "; touch {1..2500}); rm -r d*").OK()
			m.Sh("echo precious > early; head -c 32M /dev/zero > too-much").Fails("No space left")
			m.Sh("cat /dev/zero > /var/lib/node/filler").Fails("No space left")
			end(r, m)
			r.Holds("early", "precious\n")
		})
	}
}

func TestScratchStaysOutOfTheBucket(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := mintFull(r, "--scratch", "node_modules", "--scratch", "*.o")
	r.Sandbox(token, r.Busybox(), `
		mkdir -p app/node_modules/pkg; cd app
		echo module > node_modules/pkg/index.js; echo object > main.o; echo source > main.c
		echo promoted > node_modules/out; mv node_modules/out promoted
		echo demoted > demoted; grantfs sync >/dev/null; mv demoted node_modules/
		grantfs sync >/dev/null
		cat node_modules/pkg/index.js main.o node_modules/demoted`).Run().Prints("module\nobject\ndemoted")
	if sent := r.Proxy.Requests(s3proxy.Key("node_modules")); len(sent) > 0 {
		t.Errorf("scratch files reached the store: %v", sent)
	}
	r.Sandbox(token, r.Busybox(), "ls app; cat app/promoted").Run().Prints("main.c\npromoted\npromoted")
}

func TestCacheIsShared(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("public/small", "version 1\n")
	r.Put("public/large", randomBytes(1, 6<<20))
	r.Put("private/key", "secret\n")
	const sums = "md5sum public/* private/*"
	first := r.Sandbox(mintFull(r), r.Busybox(), sums).Run().OK()

	r.Grantd.Restart() // so that only the node can have the bytes
	r.Proxy.Forget()
	r.Sandbox(mintFull(r), r.Busybox(), sums).Run().Prints(first)
	if gets := r.Proxy.Requests(s3proxy.Is(s3proxy.Get), workspaceObjects); len(gets) > 0 {
		t.Errorf("the second run fetched files again: %v", gets)
	}

	r.Put("public/small", "version 2\n")
	r.Sandbox(r.Mint("--read", "public"), r.Busybox(), "cat public/small; ! cat private/key").Run().Prints("version 2")
}

func TestCacheIsBounded(t *testing.T) {
	const limit = 16 << 20
	r := rig.New(t, rig.Options{Node: fmt.Sprint("cache_size: ", limit)})
	files := map[string]string{"larger-than-the-cache": randomBytes(100, 2*limit)}
	for i := range 40 {
		files[fmt.Sprint("dir/", i)] = randomBytes(byte(i), 1<<20)
	}
	for key, body := range files {
		r.Put(key, body)
	}
	for _, m := range []*rig.Mount{r.Mount("--grant", mintFull(r)), r.Mount("--grant", mintFull(r))} {
		for key, body := range files {
			if r.ReadFile(m.Path(key)) != body {
				t.Errorf("%s was misread", key)
			}
		}
		m.Unmount().OK()
	}
	used, err := strconv.Atoi(r.Sh(rig.StateDir, "du -sB1 cache | cut -f1").OK())
	r.Check(err)
	if used > limit*5/4 {
		t.Errorf("the cache takes %d bytes, and its limit is %d", used, limit)
	}
}

func TestLargeFile(t *testing.T) {
	size := *largeMiB << 20
	r := rig.New(t, rig.Options{Timeout: time.Duration(5+*largeMiB/256) * time.Minute})
	content := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	sum := func(from io.Reader) uint32 {
		hash := crc32.NewIEEE()
		_, err := io.Copy(hash, from)
		r.Check(err)
		return hash.Sum32()
	}
	// step is a run that starts cold and must keep the mount and grantd together within the limit.
	step := func(name string, flag int, work func(*rig.Mount, *os.File)) {
		r.EmptyCache()
		r.Grantd.Restart()
		m, start := r.Mount("--grant", mintFull(r)), time.Now()
		file, err := os.OpenFile(m.Path("large"), flag, 0o644)
		r.Check(err)
		defer file.Close()
		work(m, file)
		r.Check(file.Close())
		m.Sync().OK()
		mount, grantd := r.PeakMemory(m.PID)>>20, r.PeakMemory(r.Grantd.PID())>>20
		t.Logf("%s %d MiB: %.1f s, peak memory %d MiB in the mount and %d MiB in grantd", name, *largeMiB, time.Since(start).Seconds(), mount, grantd)
		if mount+grantd >= 256 {
			t.Errorf("%s took 256 MiB of memory or more", name)
		}
		m.Unmount().OK()
	}

	step("write", os.O_WRONLY|os.O_CREATE, func(_ *rig.Mount, file *os.File) {
		_, err := io.Copy(file, content())
		r.Check(err)
	})
	step("read", os.O_RDONLY, func(_ *rig.Mount, file *os.File) {
		if sum(file) != sum(content()) {
			t.Error("the file was misread")
		}
	})
	const patch = "changed in the middle"
	r.Proxy.Forget()
	step("change and rename", os.O_WRONLY, func(m *rig.Mount, file *os.File) {
		_, err := file.WriteAt([]byte(patch), size/2-7)
		r.Check(err)
		r.Check(os.Rename(m.Path("large"), m.Path("renamed")))
	})
	var sent int64
	for _, req := range r.Proxy.Requests() {
		sent += req.Size
	}
	if sent > size/4 {
		t.Errorf("changing a few bytes uploaded %d MiB", sent>>20)
	}

	wantKeys(t, r, "renamed")
	object, err := r.S3.GetObject(context.Background(), &s3.GetObjectInput{Bucket: new(rig.Bucket), Key: new("renamed")})
	r.Check(err)
	defer object.Body.Close()
	before, after := content(), content()
	_, err = io.CopyN(io.Discard, after, size/2-7+int64(len(patch)))
	r.Check(err)
	if sum(object.Body) != sum(io.MultiReader(io.LimitReader(before, size/2-7), strings.NewReader(patch), after)) {
		t.Error("the object is not the file with its change")
	}
}
