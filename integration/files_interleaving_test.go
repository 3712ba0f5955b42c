package integration

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestFilesInterleavings(t *testing.T) {
	r := rig.New(t, rig.Options{})
	t.Run("changing each entry of a directory as it is read", func(t *testing.T) { changeEachEntry(t, r.For(t)) })
	t.Run("reading a file while its cut is under way", func(t *testing.T) { readDuringCut(t, r.For(t)) })
	t.Run("extending a grant after deleting its write prefix", func(t *testing.T) {
		r := r.For(t)
		r.Put("NOTES", "old\n")
		token := r.Mint("--write", "NOTES", "--read", "signal")
		m := r.Mount("--grant", token)
		m.Sh("ls; rm NOTES").OK()
		r.Grantfs("grant", "extend", token, "--ttl", "2h").OK()
		// Notices are handled in order, so the run has the new grant once it sees this.
		r.Grantfs("ws", "put", "--grant", mintFull(r), "signal", "/etc/passwd").OK()
		r.Eventually("the signal", func() bool { return strings.Contains(m.Sh("ls").OK(), "signal") })
		m.Sh("echo new > NOTES").OK()
		m.Unmount().OK()
		r.Holds("NOTES", "new\n")
	})
}

// changeEachEntry does what `for e in os.scandir(d)` loops do. Each must meet every entry once, and end.
func changeEachEntry(t *testing.T, r *rig.Rig) {
	const count = 300 // more than one request holds
	m := r.Mount("--grant", mintFull(r))
	for dir, change := range map[string]func(path string) error{
		"save": func(path string) error {
			return errors.Join(os.WriteFile(path+".tmp", nil, 0o644), os.Rename(path+".tmp", path))
		},
		"recreate": func(path string) error { return errors.Join(os.Remove(path), os.WriteFile(path, nil, 0o644)) },
		"rename":   func(path string) error { return os.Rename(path, path+"~") },
		"save-all": func(path string) (err error) { // also those that are yet to be read
			for i := 0; i < count && strings.HasSuffix(path, "/150"); i++ {
				name := fmt.Sprint(strings.TrimSuffix(path, "150"), i)
				err = errors.Join(err, os.WriteFile(name+".tmp", nil, 0o644), os.Rename(name+".tmp", name))
			}
			return err
		},
	} {
		m.Sh(fmt.Sprintf("mkdir %s; cd %[1]s; touch $(seq 0 %d)", dir, count-1)).OK()
		reader, err := os.Open(m.Path(dir))
		r.Check(err)
		var seen []string
		for len(seen) <= count {
			names, err := reader.Readdirnames(1)
			if err == io.EOF {
				break
			}
			r.Check(err)
			r.Check(change(m.Path(dir + "/" + names[0])))
			seen = append(seen, names[0])
		}
		r.Check(reader.Close())
		slices.Sort(seen)
		if met := len(seen); met != count || len(slices.Compact(seen)) != count {
			t.Errorf("%s: met %d entries, want each of %d once", dir, met, count)
		}
		m.Sh("rm -r " + dir).OK()
	}
	m.Unmount().OK()
}

// readDuringCut reads bytes that are only in a version which the run has just replaced, before its node knows that.
// History cannot supply them, because it does not keep versions that a run replaced itself.
func readDuringCut(t *testing.T, r *rig.Rig) {
	data := randomBytes(1, 6<<20)
	r.Put("database", data)
	m := r.Mount("--grant", mintFull(r))
	file, err := os.OpenFile(m.Path("database"), os.O_RDWR, 0)
	r.Check(err)
	defer file.Close()
	_, err = file.WriteAt([]byte("one"), 0)
	r.Check(err)
	m.Sync().OK()

	var reading sync.WaitGroup
	asked := make(chan struct{})
	tail := make([]byte, 4096)
	read := func() {
		reading.Go(func() {
			if _, err := file.ReadAt(tail, 5<<20); err != nil || string(tail) != data[5<<20:][:len(tail)] {
				t.Errorf("wrong bytes, or error %v", err)
			}
		})
		<-asked
	}
	defer r.Proxy.Heal()
	r.Proxy.Inject(func(e s3proxy.Exchange) {
		e.Forward()
		close(asked)
	}, s3proxy.Is(s3proxy.Get), s3proxy.Key("history/"), s3proxy.Nth(1))
	r.Proxy.Inject(s3proxy.Before(read), s3proxy.Is(s3proxy.Put), s3proxy.Key("index/"), s3proxy.Not(s3proxy.Key(".intent")), s3proxy.Nth(1))
	_, err = file.WriteAt([]byte("two"), 0)
	r.Check(err)
	m.Sync().OK()
	reading.Wait()
	select {
	case <-asked:
	default:
		t.Error("the read did not overlap the cut")
	}
}
