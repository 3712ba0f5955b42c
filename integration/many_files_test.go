package integration

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

var (
	manyFiles     = flag.Int("many.files", 3000, "how many files TestManyFiles makes")
	manyPerDir    = flag.Int("many.per-dir", 20, "how many of them share a directory")
	filesInMemory = flag.Int("many.in-memory", 1000, "the node's files_in_memory, or 0 for the default")
)

// maxResident is the most memory that any process may take for a run of a million files.
const maxResident = 256 << 20

// awaitPaging waits until a process that serves a mount has moved names out of memory.
func awaitPaging(r *rig.Rig, pid int) {
	r.Eventually("names to be paged out", func() bool {
		return r.Sh("/", fmt.Sprintf(`test -s "$(find /proc/%d/fd -lname '*/pages* (deleted)')"`, pid)).Status == 0
	})
}

// TestManyFiles has one run make many files, and another list and read them, and reports each process's peak memory.
func TestManyFiles(t *testing.T) {
	timeout := 5*time.Minute + time.Duration(*manyFiles)*10*time.Millisecond
	o := rig.Options{Builtin: true, Timeout: 3 * timeout}
	if *filesInMemory > 0 {
		o.Node = fmt.Sprintf("files_in_memory: %d\n", *filesInMemory)
	}
	r := rig.New(t, o)
	within := func(what, who string, peak int64) {
		t.Helper()
		t.Logf("%s: %s took %d MiB", what, who, peak>>20)
		if peak >= maxResident {
			t.Errorf("that is not under %d MiB", maxResident>>20)
		}
	}
	// The workload waits at its end, so that the shim's peak can still be read.
	sandbox := func(what, script, want string) {
		t.Helper()
		cmd := r.Sandbox(r.Mint("--write", "tree", "--ttl", "12h"), r.Busybox(), script+"; grantfs sync >&2; echo ended; read -r _", "-i")
		cmd.Timeout = timeout
		p := cmd.Start()
		for !p.Ended() && !strings.Contains(p.Output(), "ended") {
			time.Sleep(100 * time.Millisecond) // Await would give up after a minute
		}
		if !p.Ended() {
			shim := r.Shims("-address")[0]
			within(what, "the shim", r.PeakMemory(shim))
			if *filesInMemory > 0 && *manyFiles > 2**filesInMemory && *manyPerDir < *filesInMemory {
				awaitPaging(r, shim)
			}
		}
		p.Send("\n")
		p.Wait().Prints(want + "\nended")
		within(what, "grantd", r.PeakMemory(r.Grantd.PID()))
	}
	command := func(what, script string) string {
		t.Helper()
		cmd := r.Script("/", script)
		cmd.Timeout = timeout
		result, peak := cmd.Measure()
		within(what, "the command line", peak)
		return result.OK()
	}

	n, perDir := *manyFiles, *manyPerDir
	sandbox("making", fmt.Sprintf(`i=0; while [ $i -lt %d ]; do
		d=tree/package-$((i / %[2]d / 100))/module-$((i / %[2]d))
		if [ $((i %% %[2]d)) = 0 ]; then mkdir -p $d; fi
		echo $i > $d/source-$i.txt; i=$((i + 1))
	done; echo made; cat tree/package-0/module-0/source-1.txt`, n, perDir), "made\n1")

	file := filepath.Join(r.TempDir(), "receipt.json")
	command("getting the receipt", "grantfs receipt get last > "+file)
	wantText(t, command("verifying it", "grantfs receipt verify "+file), fmt.Sprintf("%d seen by grantd", n))
	within("sealing", "grantd", r.PeakMemory(r.Grantd.PID()))

	sandbox("reading", `find tree -type f | wc -l; find tree -type f | xargs cat | awk '{ sum += $1 } END { printf "%.0f\n", sum }'`,
		fmt.Sprintf("%d\n%d", n, n*(n-1)/2))
}

// TestPagedOutFiles changes files that have left a mount's memory, beside a working directory and a mount point that must
// not notice.
func TestPagedOutFiles(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "files_in_memory: 1000\npublish_every: 1h\n"})
	m := r.Mount("--grant", r.Mint("--write", "/"))
	m.Sh(`mkdir -p moved/sub removed/sub full/sub here; echo old | tee moved/sub/a removed/sub/a full/sub/a > here/covered
		chmod 600 full/sub/a; stat -c %i full/sub/a > inode`).OK()
	bystander := r.Command("unshare", "--mount", "sh", "-ec", `cd "$1"; mount --bind /dev/null covered; echo ready; read -r _
		pwd -P; cat covered`, "sh", m.Path("here")).Start()
	bystander.Await("ready")

	m.Sh(`for d in $(seq 60); do mkdir -p fill/$d; (cd fill/$d; touch $(seq 25)); done`).OK()
	r.Eventually("early cuts", func() bool { return len(r.Keys("fill/")) > 1300 })
	awaitPaging(r, m.PID)
	bystander.Send("\n")
	bystander.Wait().Prints("ready\n" + m.Path("here"))

	m.Sh("rmdir full").Fails("not empty")
	m.Sh(`mv moved there; rm -r removed; echo new >> full/sub/a; test $(stat -c %i full/sub/a) = $(cat inode)
		stat -c %a full/sub/a; find fill -type f | wc -l`).Prints("600\n1500")
	m.Sync().OK()
	r.Holds("there/sub/a", "old\n")
	r.Holds("full/sub/a", "old\nnew\n")
	if left := append(r.Keys("moved/"), r.Keys("removed/")...); len(left) > 0 {
		t.Errorf("the bucket still has %q", left)
	}
}
