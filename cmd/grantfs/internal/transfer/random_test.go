package transfer_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/grantdtest"
)

// replica is one of several folders that share a workspace. Every file that it writes has a content of its own.
type replica struct {
	root *os.Root
	// gaveUp has the contents that someone has deleted or replaced on purpose. All replicas share it.
	gaveUp map[string]bool
}

func contents(t *testing.T, dir fs.FS, top string) map[string]string {
	t.Helper()
	found := map[string]string{}
	_ = fs.WalkDir(dir, top, func(name string, d fs.DirEntry, err error) error { // top may be absent
		if err == nil && !d.IsDir() {
			data, err := fs.ReadFile(dir, name)
			check(t, err)
			found[name] = string(data)
		}
		return err
	})
	return found
}

func (r replica) remove(t *testing.T, name string) {
	for _, content := range contents(t, r.root.FS(), name) {
		r.gaveUp[content] = true
	}
	if _, err := r.root.Lstat(name); err == nil {
		check(t, r.root.RemoveAll(name))
	}
}

// makeRoom clears a path, and turns any file above it into a directory.
func (r replica) makeRoom(t *testing.T, name string) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := r.root.Lstat(dir); err == nil && !info.IsDir() {
			r.remove(t, dir)
		}
	}
	r.remove(t, name)
	check(t, r.root.MkdirAll(path.Dir(name), 0o755))
}

// edit writes, deletes, renames or touches something, and returns any content that it has written.
func (r replica) edit(t *testing.T, rng *rand.Rand, step int) (written string) {
	name := string(rune('a' + rng.IntN(4)))
	for range rng.IntN(3) {
		name += "/" + string(rune('a'+rng.IntN(2)))
	}
	_, missing := r.root.Lstat(name)
	switch kind := rng.IntN(6); {
	case kind == 0:
		r.remove(t, name)
	case kind == 1 && missing == nil:
		r.remove(t, "moved")
		check(t, r.root.Rename(name, "moved"))
	case kind == 2 && missing == nil:
		check(t, r.root.Chtimes(name, time.Time{}, time.Unix(int64(step+1), 0)))
	default:
		written = fmt.Sprintf("%04d", step)
		r.makeRoom(t, name)
		check(t, r.root.WriteFile(name, []byte(written), 0o644))
		check(t, r.root.Chtimes(name, time.Time{}, time.Unix(int64(step+1), 0)))
	}
	return written
}

// export settles conflicts as a person would, by moving the folder's own files aside. It overwrites only deletions.
func (r replica) export(t *testing.T, s *transfer.Session, o transfer.Options, rng *rand.Rand) {
	for {
		tally, err := s.Export(t.Context(), r.root.Name(), o)
		if err == nil {
			return
		}
		var names []string
		for _, c := range tally.Conflicts {
			names = append(names, c.Path)
		}
		for _, omitted := range tally.Omitted {
			names = append(names, omitted.Path)
		}
		moved := false
		for _, name := range names {
			moved = r.root.Rename(name[len(o.Prefix)+1:], fmt.Sprint("aside", rng.Uint64())) == nil || moved
		}
		if !moved && (o.Overwrite || !errors.Is(err, transfer.ErrConflict)) {
			t.Fatalf("seed %s: %v, with %+v", o.Prefix, err, tally)
		}
		o.Overwrite = !moved
	}
}

// Two folders are edited and transferred at random. Nothing that was written may be lost, unless someone gave it up, and
// the folders must come to be equal.
func TestRandomEditsAndTransfersLoseNothing(t *testing.T) {
	t.Parallel()
	s := open(t, grantdtest.Start(t), transfer.Limits{})
	for seed := range uint64(12) {
		rng, gaveUp := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
		o := transfer.Options{Prefix: fmt.Sprint(seed), Baselines: t.TempDir()}
		replicas := []replica{{localDir(t, "first", nil), gaveUp}, {localDir(t, "second", nil), gaveUp}}
		copyOnce := func(r replica, export bool) {
			if !export {
				_, err := s.Import(t.Context(), r.root, o)
				if err == nil {
					return
				} else if !errors.Is(err, transfer.ErrConflict) && !errors.Is(err, transfer.ErrUnpublished) {
					t.Fatalf("seed %d: %v", seed, err)
				}
			}
			r.export(t, s, o, rng)
		}
		copyOnce(replicas[0], false)
		var written []string
		for step := range 80 {
			if r := replicas[rng.IntN(2)]; rng.IntN(3) == 0 {
				copyOnce(r, rng.IntN(2) == 0)
			} else if content := r.edit(t, rng, step); content != "" {
				written = append(written, content)
			}
		}
		for range 3 {
			for _, r := range replicas {
				copyOnce(r, true)
				copyOnce(r, false)
			}
		}
		first, second := contents(t, replicas[0].root.FS(), "."), contents(t, replicas[1].root.FS(), ".")
		if !maps.Equal(first, second) {
			t.Errorf("seed %d: the folders end as %v and %v", seed, first, second)
		}
		for _, content := range first {
			gaveUp[content] = true
		}
		for _, content := range written {
			if !gaveUp[content] {
				t.Errorf("seed %d: what step %s wrote is lost", seed, content)
			}
		}
	}
}
