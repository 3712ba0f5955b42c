package integration

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

var (
	modelSeeds = flag.Uint64("model.seeds", 3, "how many seeds the model test tries")
	modelFirst = flag.Uint64("model.first", 1, "the model test's first seed")
)

// subject is one of the two directories that the model test operates on, with its open files.
type subject struct {
	root string
	open [3]*os.File
}

func (s *subject) closeAll() {
	for i, f := range s.open {
		f.Close()
		s.open[i] = nil
	}
}

// step does one random operation. Given equal generators, it does the same on both subjects.
func (s *subject) step(rnd *rand.Rand) (what string, err error) {
	name := func() string {
		parts := make([]string, 1+rnd.IntN(5)/2)
		for i := range parts {
			parts[i] = string(rune('a' + rnd.IntN(3)))
		}
		return filepath.Join(parts...)
	}
	a, b, fd, op := name(), name(), rnd.IntN(len(s.open)), rnd.IntN(22)
	what = fmt.Sprintf("op %d on %s, %s, descriptor %d", op, a, b, fd)
	a, b = filepath.Join(s.root, a), filepath.Join(s.root, b)
	data := make([]byte, 1+rnd.IntN(1<<rnd.IntN(15)))
	for i := range data {
		data[i] = byte(rnd.Uint32())
	}
	off := rnd.Int64N(1 << rnd.IntN(16))
	switch op {
	case 0, 1, 2:
		return what, os.WriteFile(a, data, 0o644)
	case 3, 4, 5:
		return what, unix.Mkdir(a, 0o750)
	case 6:
		return what, unix.Unlink(a)
	case 7:
		return what, unix.Rmdir(a)
	case 8, 9, 10:
		flags := []uint{0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}[rnd.IntN(4)]
		return what, unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, flags)
	case 11:
		return what, unix.Link(a, b)
	case 12:
		return what, unix.Symlink("/nowhere/"+filepath.Base(b), a)
	case 13:
		return what, unix.Chmod(a, 0o700|rnd.Uint32N(0o100))
	case 14:
		return what, unix.Truncate(a, off)
	case 15:
		at := unix.NsecToTimespec(rnd.Int64N(int64(setTimesEnd)))
		return what, unix.UtimesNanoAt(unix.AT_FDCWD, a, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	case 16, 17:
		s.open[fd].Close()
		s.open[fd], err = os.OpenFile(a, os.O_RDWR|[]int{0, os.O_CREATE, os.O_TRUNC}[rnd.IntN(3)], 0o600)
		return what, err
	}
	return what, useFile(s.open[fd], op, data, off)
}

func useFile(f *os.File, op int, data []byte, off int64) error {
	switch {
	case f == nil:
		return nil
	case op == 18:
		return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, int64(len(data)))
	case op == 19:
		return f.Sync()
	}
	_, err := f.WriteAt(data, off)
	return err
}

// setTimesEnd is later than any time that the test sets, and earlier than any that a clock gives.
const setTimesEnd = 30 * 365 * 24 * time.Hour

type fileState struct {
	mode    fs.FileMode
	mtime   int64
	content string
}

// readTree reads a tree. Unless allTimes is set it leaves out the times that came from a clock.
func readTree(r *rig.Rig, root string, allTimes bool) map[string]fileState {
	files := map[string]fileState{}
	r.Check(filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		state := fileState{mode: info.Mode(), mtime: info.ModTime().UnixNano()}
		if state.mtime > int64(setTimesEnd) && (!allTimes || d.IsDir()) {
			state.mtime = 0
		}
		if d.Type().IsRegular() {
			state.content = r.ReadFile(path)
		} else if !d.IsDir() {
			state.content, err = os.Readlink(path)
		}
		files[path[len(root)+1:]] = state
		return err
	}))
	return files
}

type modelRun struct {
	*testing.T
	rig         *rig.Rig
	token, keys string
	mount       *rig.Mount
	disk, fuse  subject
	history     []string
}

func (m *modelRun) same(when string, got, want map[string]fileState) {
	m.Helper()
	for _, path := range slices.Concat(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))) {
		// A directory's time is published only along with a change in it, so a set time may outlive a passing file.
		g, w := got[path], want[path]
		if g.mode.IsDir() && w.mtime == 0 {
			g.mtime = 0
		}
		if g != w {
			m.Fatalf("%s, %s is %v %d with %d bytes, want %v %d with %d bytes; history:\n%s", when, path,
				g.mode, g.mtime, len(g.content), w.mode, w.mtime, len(w.content), strings.Join(m.history, "\n"))
		}
	}
}

func (m *modelRun) compareTrees() {
	m.same("in the mount", readTree(m.rig, m.fuse.root, false), readTree(m.rig, m.disk.root, false))
	for i, f := range m.disk.open {
		if f != nil && m.rig.ReadFile(procPath(f)) != m.rig.ReadFile(procPath(m.fuse.open[i])) {
			m.Fatalf("descriptor %d has the wrong bytes; history:\n%s", i, strings.Join(m.history, "\n"))
		}
	}
}

func procPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// compareBucket checks what a plain S3 client sees.
func (m *modelRun) compareBucket() {
	disk := readTree(m.rig, m.disk.root, false)
	got, want := map[string]fileState{}, map[string]fileState{}
	for _, key := range m.rig.Keys(m.keys) {
		if path, marker := strings.CutSuffix(key[len(m.keys):], "/"); !marker && path != "" {
			got[path] = fileState{content: m.rig.Get(key), mode: 1}
		} else if path != "" && !disk[path].mode.IsDir() {
			m.Fatalf("the bucket has a marker for %s, which is not a directory", path)
		}
	}
	for path, state := range disk {
		if !state.mode.IsDir() {
			want[path] = fileState{content: state.content, mode: 1}
		}
	}
	m.same("in the bucket", got, want)
}

func (m *modelRun) start() {
	m.mount = m.rig.Mount("--grant", m.token)
	m.fuse.root = m.mount.Dir
}

// remount ends the run, by a kill or an unmount, and starts another with an empty cache.
func (m *modelRun) remount(kill bool) {
	m.disk.closeAll()
	m.fuse.closeAll()
	before := readTree(m.rig, m.fuse.root, true)
	if kill {
		m.rig.Check(syscall.Kill(m.mount.PID, syscall.SIGKILL))
		m.rig.Eventually("recovery", func() bool {
			return !m.mount.Mounted() && strings.Contains(m.rig.Grantfs("runs", "ls", "--json").OK(), "crashed") &&
				!strings.Contains(m.rig.Grantfs("runs", "ls", "--json").OK(), `"running"`)
		})
	} else {
		m.mount.Unmount().OK()
	}
	m.compareBucket()
	m.rig.EmptyCache()
	m.start()
	m.same("in the next run", readTree(m.rig, m.fuse.root, true), before)

	// Hard links last only as long as a run.
	m.rig.Sh(m.disk.root, `cp -a --no-preserve=links . ../copy; find . -mindepth 1 -delete; cp -a ../copy/. .; rm -r ../copy`).OK()
}

func TestMountBehavesLikeADirectory(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 50ms\nrefresh_every: 300ms", Timeout: time.Duration(*modelSeeds) * 2 * time.Minute})
	for seed := *modelFirst; seed < *modelFirst+*modelSeeds && !t.Failed(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &modelRun{T: t, rig: r.For(t), keys: fmt.Sprintf("seed%d/", seed)}
			m.token = m.rig.Mint("--workspace", rig.Workspace+"/"+m.keys, "--write", "/")
			m.disk.root = filepath.Join(m.rig.TempDir(), "tree")
			m.rig.Check(os.MkdirAll(m.disk.root+"/outputs", 0o755))
			defer m.disk.closeAll()
			defer m.fuse.closeAll()
			m.start()
			m.play(seed)
			m.remount(false)
			m.mount.Unmount().OK()
		})
	}
}

func (m *modelRun) play(seed uint64) {
	rnd := rand.New(rand.NewPCG(seed, 0))
	for i := range uint64(1000) {
		what, want := m.disk.step(rand.New(rand.NewPCG(seed, i+1)))
		_, got := m.fuse.step(rand.New(rand.NewPCG(seed, i+1)))
		if want == nil {
			m.history = append(m.history, what)
		}
		if errno, _ := errors.AsType[syscall.Errno](want); want == nil && got != nil || want != nil && !errors.Is(got, errno) {
			m.Fatalf("%s: got %v, want %v; history:\n%s", what, got, want, strings.Join(m.history, "\n"))
		}
		switch roll := rnd.IntN(400); {
		case roll < 20:
			m.compareTrees()
		case roll < 26:
			m.history = append(m.history, "sync")
			m.mount.Sync().OK()
			m.compareBucket()
		case roll < 29:
			m.history = append(m.history, fmt.Sprint("remount after a kill: ", roll == 26))
			m.remount(roll == 26)
		}
	}
}
