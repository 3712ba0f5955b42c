// Command checkout times `grantfs run --repo` on a large repository, beside git's own ways to get a second work tree.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

var (
	files   = flag.Int("files", 50_000, "how many files the repository has")
	commits = flag.Int("commits", 20_000, "how many commits it has")
	runs    = flag.Int("runs", 3, "how many times to measure all but a first run")
	builtin = flag.Bool("builtin", true, "use the built-in store; otherwise an S3 server that does not sync, 20 ms away")
)

const timeout = 30 * time.Minute

func main() {
	flag.Parse()
	if *files < 1 || *commits < 1 || *runs < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "checkout: nothing to measure\n  hint: -help lists the flags")
		os.Exit(2)
	}
	rig.Enter()
	if !rig.Do(measure) {
		os.Exit(1)
	}
}

// bench is a rig with the repository in dir.
type bench struct {
	*rig.Rig
	dir string
}

func measure(t rig.T) {
	r := rig.New(t, rig.Options{Builtin: *builtin, Timeout: timeout})
	if !*builtin {
		r.Proxy.SetDelay(20 * time.Millisecond)
	}
	b := bench{r, r.TempDir()}
	load := b.script(`git init -q -b main; git config user.name bench; git config user.email bench@example.com
		git fast-import --quiet; git repack -adfq; git reset -q --hard`)
	load.Stdin = history()
	load.Run().OK()

	b.repeat("git clone", func() time.Duration { return b.time("git clone -q . " + r.TempDir()) })
	b.repeat("git clone --no-local", func() time.Duration { return b.time("git clone -q --no-local . " + r.TempDir()) })
	b.repeat("git worktree add", func() time.Duration { return b.time("git worktree add -q --detach " + r.TempDir()) })
	for _, scope := range []string{"--write /", "--write / --deny '*.pem'"} {
		fmt.Println("\n" + scope)
		b.measureRuns("grantfs run --repo . --workspace " + rig.Workspace + " " + scope + " -i " + r.Debian())
	}
}

func (b bench) measureRuns(run string) {
	// start returns a sandbox that waits for a script, and how long it took to get that far.
	start := func() (*rig.Process, time.Duration) {
		began := time.Now()
		box := b.script("exec " + run + " -- sh -c 'echo started; exec sh -e'").Start()
		for !box.Ended() && !strings.Contains(box.Output(), "started\n") {
			time.Sleep(5 * time.Millisecond)
		}
		return box, time.Since(began)
	}
	idle := func() time.Duration {
		box, took := start()
		box.Wait().OK()
		return took
	}
	report("start of the first run", idle())
	b.repeat("start with nothing changed", idle)
	b.repeat("start after a commit and an edit", func() time.Duration {
		b.time("date +%N >> " + name(0) + "; git commit -qam change; date +%N >> " + name(1))
		return idle()
	})
	var status []time.Duration
	b.repeat("runs pull of two commits", func() time.Duration {
		box, _ := start()
		began := time.Now()
		box.Send("git status --short; echo listed\n")
		box.Await("listed")
		status = append(status, time.Since(began))
		box.Send("echo more >> " + name(2) + "; git commit -qm work " + name(2) + "; echo new > new.txt\n")
		box.Wait().Exits(0, "2 commits")
		return b.time("grantfs runs pull last --branch pulled-$RANDOM$RANDOM")
	})
	report("first git status in a sandbox", status...)
}

func (b bench) script(text string) *rig.Cmd {
	cmd := b.Script(b.dir, text)
	cmd.Timeout, cmd.Env = timeout, []string{"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"}
	return cmd
}

func (b bench) time(script string) time.Duration {
	began := time.Now()
	b.script(script).Run().OK()
	return time.Since(began)
}

func (b bench) repeat(title string, once func() time.Duration) {
	var times []time.Duration
	for range *runs {
		b.time("sync -f .") // so that one measurement does not pay for the writes of another
		times = append(times, once())
	}
	report(title, times...)
}

func report(title string, times ...time.Duration) {
	slices.Sort(times)
	fmt.Printf("%-34s %7.2f s  (%.2f to %.2f)\n", title, times[len(times)/2].Seconds(), times[0].Seconds(), times[len(times)-1].Seconds())
}

// name returns the path of a file. A directory has 50 files, or 30 directories.
func name(file int) string { return fmt.Sprintf("d%d/d%d/f%d.txt", file/1500, file/50%30, file%50) }

// history returns a stream for fast-import. The first commit adds every file, and each later one changes three. Every
// thousandth, from the first on, also changes a key.
func history() *bytes.Buffer {
	var stream bytes.Buffer
	random := rand.New(rand.NewPCG(1, 2))
	put := func(path string, version int) {
		fmt.Fprintf(&stream, "M 644 inline %s\ndata <<END\n", path)
		for line := range 20 {
			fmt.Fprintf(&stream, "line %d of the file %s, some text\n", line, path)
		}
		fmt.Fprintf(&stream, "version %d\nEND\n", version)
	}
	for commit := range *commits {
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter bench <bench@example.com> %d +0000\ndata <<END\nChange %d\nEND\n", 1_600_000_000+commit, commit)
		for range 3 {
			put(name(random.IntN(*files)), commit)
		}
		if commit == 0 {
			for file := range *files {
				put(name(file), commit)
			}
		}
		if commit%1000 == 0 {
			put("keys/server.pem", commit)
		}
	}
	return &stream
}
