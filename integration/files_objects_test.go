package integration

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// randomBytes returns bytes that do not repeat, so that a misplaced block shows.
func randomBytes(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return string(data)
}

func TestFilesChangePartOfAnObject(t *testing.T) {
	r := rig.New(t, rig.Options{})
	sizes := map[string]int{"small": 10_000, "large": 12<<20 + 5}
	for dir, size := range sizes {
		for _, name := range []string{"append", "shrink", "regrow", "map"} {
			r.Put(dir+"/"+name, randomBytes(1, size))
		}
	}
	coldRun(r, `
		for dir in small large; do (
			cd $dir
			printf tail >> append
			truncate -s 5000 shrink
			truncate -s 100 regrow; truncate -s 9000 regrow
			python3 -c 'import mmap; f = open("map", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); m[4094:4098] = b"MARK"'
		); done`).OK()

	r.EmptyCache()
	m := r.Mount("--grant", mintFull(r))
	for dir, size := range sizes {
		old := randomBytes(1, size)
		for name, want := range map[string]string{
			"append": old + "tail",
			"shrink": old[:5000],
			"regrow": old[:100] + strings.Repeat("\x00", 8900),
			"map":    old[:4094] + "MARK" + old[4098:],
		} {
			r.Holds(dir+"/"+name, want)
			if r.ReadFile(m.Path(dir+"/"+name)) != want {
				t.Errorf("%s/%s differs in the next run", dir, name)
			}
		}
	}
}

func TestFilesReuseAName(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, key := range []string{"deleted", "moved", "deleted-to-dir", "moved-to-dir", "dir/old", "dir-to-file/old", "moved-dir/old"} {
		r.Put(key, "old "+key+"\n")
	}
	const list = `grep -r . . | grep -v ^./outputs/ | LC_ALL=C sort`
	const want = `./away-dir/old:old moved-dir/old
./away:old moved
./deleted-to-dir/new:new
./deleted:new
./dir-to-file:new
./dir/new:new
./moved-dir/new:new
./moved-to-dir/inside:old moved-to-dir
./moved:new`
	// With noclobber the shell creates files with O_EXCL.
	coldRun(r, `
		set -C
		rm deleted; echo new > deleted
		mv moved away; echo new > moved
		rm deleted-to-dir; mkdir deleted-to-dir; echo new > deleted-to-dir/new
		mv moved-to-dir aside; mkdir moved-to-dir; mv aside moved-to-dir/inside
		rm -r dir; mkdir dir; echo new > dir/new
		rm -r dir-to-file; echo new > dir-to-file
		mv moved-dir away-dir; mkdir moved-dir; echo new > moved-dir/new
		`+list).Prints(want)
	coldRun(r, list).Prints(want)
}

func TestFilesUseAfterUnlink(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("stored", "from the bucket")
	// The sync deletes the object before any of its bytes were read.
	coldRun(r, `python3 - <<-END
		import os, subprocess
		stored, fresh = os.open("stored", os.O_RDWR), os.open("fresh", os.O_RDWR | os.O_CREAT)
		os.unlink("stored"); os.unlink("fresh")
		subprocess.run(["grantfs", "sync"], check=True, stdout=subprocess.DEVNULL)
		for fd in stored, fresh:
		  os.pwrite(fd, b"FROM", 0); os.fchmod(fd, 0o600); os.fsync(fd)
		  print(os.pread(fd, 100, 0).decode(), os.fstat(fd).st_nlink)
	END`).Prints("FROM the bucket 0\nFROM 0")
	wantKeys(t, r)
	if puts := r.Proxy.Requests(s3proxy.Is(s3proxy.Put, s3proxy.Copy), workspaceObjects); len(puts) > 0 {
		t.Errorf("an unlinked file was published: %v", puts)
	}
}

func TestFilesSwapNames(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, name := range []string{"a", "b", "c", "d"} {
		r.Put(name, "was "+name+"\n")
	}
	coldRun(r, `
		mv a aside; mv b a; mv aside b
		python3 -c 'import ctypes; AT_FDCWD, EXCHANGE = -100, 2; exit(ctypes.CDLL(None).renameat2(AT_FDCWD, b"c", AT_FDCWD, b"d", EXCHANGE))'`).OK()
	wantKeys(t, r, "a", "b", "c", "d")
	coldRun(r, "cat a b c d").Prints("was b\nwas a\nwas d\nwas c")
}

func TestFilesSaveOverAnotherRunsChange(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("notes", "original\n")
	// The editor saves only once it can see that the file has changed: seeing that must not excuse the conflict.
	first := r.Sandbox(mintFull(r), r.Busybox(), `
		text=$(cat notes); echo opened
		until [ -e done ]; do sleep 0.05; done; ls -l >/dev/null
		echo "$text and first" > notes.tmp; mv notes.tmp notes`).Start()
	first.Await("opened")
	firstRun := r.Sh("/", "grantfs runs ls --json | grep -om1 '[0-9a-f]\\{20\\}'").OK()
	r.Sandbox(mintFull(r), r.Busybox(), "echo second run > notes; touch done").Run().OK()

	first.Wait().Exits(75)
	r.Holds("notes", "second run\n")
	if diff := r.Grantfs("runs", "diff", firstRun).OK(); !strings.Contains(diff, "+original and first") {
		t.Errorf("the first run's change is not held; its diff is:\n%s", diff)
	}
}

func TestFilesReplacedWhileRead(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const size = 96 << 20 // more than is read ahead
	old, replacement := randomBytes(1, size), randomBytes(2, size)
	r.Put("data", old)
	m := r.Mount("--grant", mintFull(r))
	file, err := os.Open(m.Path("data"))
	r.Check(err)
	defer file.Close()
	var got strings.Builder
	_, err = io.CopyN(&got, file, 4096)
	r.Check(err)

	r.Put("data", replacement)
	_, err = io.Copy(&got, file)
	if !strings.HasPrefix(old, got.String()) {
		t.Fatal("the reader got bytes of two versions")
	}
	if whole := err == nil && got.Len() == size; !whole && !errors.Is(err, syscall.ESTALE) {
		t.Fatalf("reading ended after %d bytes with %v, want the whole file or ESTALE", got.Len(), err)
	}
	m.Sync().OK()
	if r.ReadFile(m.Path("data")) != replacement {
		t.Error("opening the file again does not give the new version")
	}
}

func TestFilesExitStraightAfterWriting(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Proxy.SetDelay(50 * time.Millisecond)
	token := mintFull(r)
	r.Sandbox(token, r.Busybox(), "echo last words > from-sandbox").Run().OK()
	r.Holds("from-sandbox", "last words\n")
	r.Mount("--grant", token).Sh(`dir=$PWD; echo last words > from-mount; cd /; grantfs unmount "$dir"`).OK()
	r.Holds("from-mount", "last words\n")
}

func TestFilesFailedUploadIsKept(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_deadline: 2s"})
	m := r.Mount("--grant", mintFull(r))
	m.Sh("echo precious > file").OK()
	refusal := r.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"), s3proxy.Is(s3proxy.Put))
	m.Unmount().Exits(75)
	wantKeys(t, r)

	refusal.Remove()
	r.Grantfs("recover").OK()
	r.Eventually("recovery to publish the file", func() bool { return len(r.Keys("file")) > 0 })
	r.Holds("file", "precious\n")
}

func TestFilesDeleteContainerWhoseMountFailed(t *testing.T) {
	r := rig.New(t, rig.Options{})
	image, token := r.Busybox(), mintFull(r)
	r.Bind("/dev/null", "/dev/fuse")
	r.Nerdctl(slices.Concat([]string{"create", "--name", "broken", "--net", "none"}, rig.GrantFlags(token), []string{image, "true"})...).OK()
	for range 2 {
		r.Nerdctl("start", "broken").Fails("mount")
	}
	for range 2 {
		r.Nerdctl("rm", "--force", "broken").OK()
	}
	r.Ctr("containers", "ls", "--quiet").Prints("")
	r.Eventually("the shim and its mounts to go", func() bool { return len(r.Leftovers()) == 0 })
}

func TestFilesWritePrefixThatNamesANewFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m := r.Mount("--grant", r.Mint("--write", "docs/notes.txt", "--write", "v1.2", "--write", ".cache", "--outputs", "out.d"))
	m.Sh("find . -mindepth 1 -type d | LC_ALL=C sort | xargs").Prints("./.cache ./docs ./out.d")
	m.Sh("echo new > docs/notes.txt; mkdir v1.2; echo below > v1.2/file").OK()
	m.Unmount().OK()
	r.Holds("docs/notes.txt", "new\n")
	r.Holds("v1.2/file", "below\n")
}
