package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestOpenLogKeepsNothingElseWaiting(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 50ms"})
	r.Put("log", "good")
	r.Put("doomed", "old")
	m, _ := mountAll(r)
	open := mountHoldOpen(r, m, "log")
	m.Sh(`rm doomed; echo new > made`).OK()
	r.Eventually("a timed cut", func() bool {
		_, stays := r.Lookup("doomed")
		return !stays
	})
	awaitKey(r, "made")
	r.Holds("log", "good")
	open.Wait()
	r.Eventually("the closed log", func() bool { return r.Get("log") == "half" })
}

// Each cut gives files in several directories one number. Having seen it in one, a reader never finds a lower one.
func TestAnotherRunNeverSeesHalfACut(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"}) // a timed cut could fall in the middle of a round
	names := []string{"a/first", "a/second", "b/deep/third", "fourth"}
	for _, name := range names {
		r.Put(name, "0\n")
	}
	const cuts = 25
	writer, _ := mountAll(r)
	reader, _ := mountAll(r)
	writing := r.Script(writer.Dir, fmt.Sprintf(`for i in $(seq %d); do
		for name in %s; do echo $i > $name; done; rm -f c/*; mkdir -p c; echo $i > c/$i; grantfs sync
	done`, cuts, strings.Join(names, " "))).Start()
	seen, steps := 0, 0
	r.Eventually("the last cut", func() bool {
		for i := range 4000 {
			name := names[i*i/3%len(names)]
			n, err := strconv.Atoi(strings.TrimSpace(r.ReadFile(reader.Path(name))))
			r.Check(err)
			if n < seen {
				t.Fatalf("%s is from cut %d, after a file from cut %d", name, n, seen)
			}
			if n == seen {
				continue
			}
			seen, steps = n, steps+1
			if _, err := os.Stat(reader.Path(fmt.Sprint("c/", n-1))); err == nil {
				t.Fatalf("cut %d shows, and so does the file that it deleted", n)
			}
		}
		return seen == cuts
	})
	writing.Wait().OK()
	if steps < 2 {
		t.Errorf("the reader saw only %d cuts", steps)
	}
}

func TestFileClosedJustBeforeACrashIsPublished(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for i := range 13 {
		m, _ := mountAll(r)
		name := fmt.Sprint("closed", i)
		r.Check(os.WriteFile(m.Path(name), []byte("whole"), 0o644))
		r.Check(syscall.Kill(m.PID, syscall.SIGKILL))
		mountAwaitNoRuns(r)
		r.Holds(name, "whole")
	}
}

func TestAnotherToolReplacesAFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	large := strings.Repeat("large\n", 1<<20)
	// In each case the file must end up as want, whether the run's change or the other tool's write comes first.
	for name, c := range map[string]struct{ old, change, file, want string }{
		"append":       {"old\n", "echo x >> f", "f", "old\nx\n"},
		"append large": {large, "echo x >> f", "f", large + "x\n"},
		"rename":       {"old\n", "mv f g", "g", "old\n"},
		"link":         {"old\n", "ln f g", "g", "old\n"},
		"chmod":        {"old\n", "chmod +x f", "f", "old\n"},
		"truncate":     {"old\n", "truncate -s 2 f", "f", "ol"},
	} {
		t.Run(name, func(t *testing.T) {
			r, prefix := r.For(t), strings.ReplaceAll(name, " ", "-")+"/"
			r.Put(prefix+"f", c.old)
			m, _ := mountAll(r, "--workspace", rig.Workspace+"/"+prefix)
			run := lastRun(r).ID
			// The node must have secured the stored bytes by the time that the system call returns.
			m.Sh(c.change).OK()
			stall := r.Proxy.Inject(s3proxy.Stall)
			r.Put(prefix+"f", "theirs\n")
			stall.Remove()
			m.Unmount()
			if r.Grantfs("ws", "cat", "--run", run, c.file).Exits(0).Stdout != c.want {
				t.Errorf("the run's version of %s is not whole", c.file)
			}
			r.Holds(prefix+"f", "theirs\n")
		})
	}

	t.Run("after its directory was listed", func(t *testing.T) {
		r := r.For(t)
		files := map[string]string{"read": "old\n", "appended": "old\n", "linked": "old\n", "large": large, "deleted": "old\n"}
		for name, content := range files {
			r.Put("listed/"+name, content)
		}
		m, _ := mountAll(r, "--workspace", rig.Workspace+"/listed")
		m.Sh(`ls -l`).OK()
		for name := range files {
			r.Put("listed/"+name, "the new "+name+"\n")
		}
		r.Delete("listed/deleted")
		m.Sh(`cat read large`).Prints("the new read\nthe new large")
		m.Sh(`echo more >> appended; ln linked away; cat appended away`).Prints("the new appended\nmore\nthe new linked")
		m.Sh(`cat deleted`).Fails("No such file")
		m.Unmount().OK()
		r.Holds("listed/appended", "the new appended\nmore\n")
		r.Holds("listed/away", "the new linked\n")
	})
}

func TestIncompleteFileSaysSoAndIsNeverApplied(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("dir/f", "old\n")
	m, _ := mountAll(r)
	run := lastRun(r).ID
	// A directory's rename does not wait for its pins.
	m.Sh(`ls dir`).OK()
	stall := r.Proxy.Inject(s3proxy.Stall)
	m.Sh(`mv dir moved`).OK()
	r.Put("dir/f", "theirs\n")
	stall.Remove()
	m.Sh(`echo good > whole`).OK()
	m.Unmount().Exits(75, "moved/f (incomplete: ")
	r.Put("moved/f", "good\n")

	wantText(t, r.Grantfs("runs", "explain", run, "moved/f").OK(), "incomplete")
	wantText(t, r.Grantfs("ws", "ls", "-l", "--run", run, "moved").OK(), "moved/f (incomplete)")
	if diff := r.Grantfs("runs", "diff", run).Exits(0, "nor to be applied: moved/f"); strings.Contains(diff.Stdout, "moved/f") {
		t.Errorf("the diff would apply the file:\n%s", diff.Stdout)
	}
	r.Grantfs("ws", "cat", "--run", run, "moved/f").Exits(1, "incomplete")
	r.Mount("--run", run).Sh(`cat moved/f`).Fails("Input/output error")
	r.Grantfs("runs", "apply", "--force", run).Exits(1, "moved/f", "incomplete", "ws export --run")

	out := r.TempDir()
	r.WriteFile(out+"/moved/f", "mine\n")
	r.Grantfs("ws", "export", "--run", run, out).Exits(1, "moved/f", ".incomplete")
	r.Sh(out, `cat whole moved/f moved/f.incomplete`).Prints("good\nmine")

	r.Grantfs("runs", "discard", run, "moved/f", "dir").OK()
	r.Grantfs("runs", "apply", run).OK()
	r.Holds("whole", "good\n")
	r.Holds("moved/f", "good\n")
}

func TestMappedWriteThatCannotBeStagedIsNotPublished(t *testing.T) {
	r := rig.New(t, rig.Options{})
	good := strings.Repeat("good", 2<<20)
	r.Put("f", good)
	r.Sandbox(r.Mint("--write", "/", "--disk", "2Mi"), r.Debian(), `python3 -c '
import mmap, os
f = open("f", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); m[:] = b"x" * len(m); os._exit(0)'`).Run().Exits(75)
	r.Holds("f", good)
	wantText(t, r.Grantfs("runs", "explain", "last", "f").OK(), "incomplete", "mapping")
}
