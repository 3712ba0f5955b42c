package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, d *grantdtest.Daemon, limits transfer.Limits) *transfer.Session {
	t.Helper()
	token := d.Mint(grant.Scope{Write: []string{"/"}})
	s, err := transfer.Open(t.Context(), d.Client, api.StartRequest{Token: token, Agent: grantdtest.Agent}, limits)
	check(t, err)
	return s
}

// localDir returns a directory that holds one file.
func localDir(t *testing.T, name string, content []byte) *os.Root {
	t.Helper()
	dir, err := os.OpenRoot(t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, dir.Close()) })
	check(t, dir.WriteFile(name, content, 0o644))
	return dir
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data) // never fails
	return data
}

func TestRangesOfAFileThatTakesSeveralReads(t *testing.T) {
	t.Parallel()
	const part = api.MaxRangeSize
	s := open(t, grantdtest.Start(t), transfer.Limits{})
	data := noise(2*part + 3)
	_, err := s.Import(t.Context(), localDir(t, "f", data), transfer.Options{})
	check(t, err)
	file, err := s.Stat(t.Context(), "f")
	check(t, err)
	for _, r := range [][2]int64{{0, -1}, {part - 1, 2}, {1, part}, {5, 2 * part}, {2*part + 2, 9}, {2*part + 3, -1}} {
		want := data[r[0]:]
		if r[1] >= 0 {
			want = want[:min(r[1], int64(len(want)))]
		}
		var got bytes.Buffer
		check(t, s.Copy(t.Context(), &got, file, r[0], r[1]))
		if !bytes.Equal(got.Bytes(), want) {
			t.Errorf("%d bytes from %d: got %d bytes that are not the %d wanted", r[1], r[0], got.Len(), len(want))
		}
	}
}

func TestAFileThatChangesOnItsWayIsNotStored(t *testing.T) {
	t.Parallel()
	d := grantdtest.Start(t)
	d.Put("f", "before")
	for name, size := range map[string]int{"rewritten": 1 << 20, "grown": 2 << 20, "cut": 10} {
		dir := localDir(t, "f", noise(1<<20))
		check(t, dir.Chtimes("f", time.Time{}, time.Unix(1, 0)))
		rewrite := func(int64, int64) {
			if err := dir.WriteFile("f", make([]byte, size), 0o644); err != nil {
				t.Error(err)
			}
		}
		_, err := open(t, d, transfer.Limits{}).Import(t.Context(), dir, transfer.Options{Overwrite: true, Progress: rewrite})
		if got, _ := d.Get("f"); !errors.Is(err, transfer.ErrChanged) || got != "before" {
			t.Errorf("%s: got %v, and the object has %d bytes", name, err, len(got))
		}
	}
}

func TestAnImportThatLosesARaceIsHeld(t *testing.T) {
	t.Parallel()
	d := grantdtest.Start(t)
	dir := localDir(t, "f", []byte("mine"))
	s := open(t, d, transfer.Limits{})
	// Progress comes before the cut has left this process, and so after the listing.
	race := func(int64, int64) { d.Put("f", "theirs") }
	tally, err := s.Import(t.Context(), dir, transfer.Options{Progress: race})
	if got, _ := d.Get("f"); !errors.Is(err, transfer.ErrUnpublished) || tally.Held == 0 || got != "theirs" {
		t.Errorf("got %v and %+v, and the object is %q", err, tally, got)
	}
}

func TestAnExportNamesAFileThatWasReplacedUnderIt(t *testing.T) {
	t.Parallel()
	d := grantdtest.Start(t)
	// More ranges than are read at once, so that some are asked for after the first has arrived.
	d.Put("f", strings.Repeat("x", 10*api.MaxRangeSize))
	dir := t.TempDir()
	replaced := false
	race := func(int64, int64) {
		if !replaced {
			replaced = true
			d.Put("f", "new")
		}
	}
	tally, err := open(t, d, transfer.Limits{}).Export(t.Context(), dir, transfer.Options{Progress: race})
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	if !errors.Is(err, transfer.ErrIncomplete) || tally.Missing() != 1 || len(left) > 0 {
		t.Errorf("got %v and %+v, and the directory has %q", err, tally, left)
	}
}

func TestRetriesEnd(t *testing.T) {
	t.Parallel()
	d := grantdtest.Start(t)
	s := open(t, d, transfer.Limits{Retry: 100 * time.Millisecond})
	d.Stop()
	if _, err := s.List(t.Context(), "", true); api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("got %v, want that grantd is unavailable", err)
	}
}

func TestAStalledCallEnds(t *testing.T) {
	t.Parallel()
	s := open(t, grantdtest.Start(t), transfer.Limits{Stall: time.Millisecond})
	_, err := transfer.Call(t.Context(), s, func(ctx context.Context, run *api.RunClient) (struct{}, error) {
		return struct{}{}, run.Watch(ctx, 0, func(api.Notice) error { return nil })
	})
	if err == nil || !strings.Contains(err.Error(), "no progress") {
		t.Errorf("got %v, want that there was no progress", err)
	}
}
