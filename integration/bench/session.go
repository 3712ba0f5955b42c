package main

import (
	"os"
	"strings"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// A session is one run of a peer.
type session struct {
	r    *rig.Rig
	row  row
	peer peer

	dir string
	env []string
	// server is the id of the process that serves the mount. With none, peak is the most memory that a command took.
	server int
	peak   int64
	// shell is the id of the process that runs the scripts, if that is in a container.
	shell int
	// run runs a script in the workspace, and copyFixtures readies the fixtures that it mentions.
	run          func(script string) string
	copyFixtures func(script string)
	// load makes the bucket's files available, flush makes changes durable, and close ends the run.
	load, flush, close func()
}

func open(r *rig.Rig, w row, p peer) *session {
	nothing := func() {}
	s := &session{r: r, row: w, peer: p, dir: r.Dir + "/work", load: nothing, flush: nothing, close: nothing}
	if p.keeps != localFiles {
		s.dir = r.TempDir()
	}
	r.Check(os.MkdirAll(s.dir, 0o755))
	s.run = func(script string) string { return s.command(s.dir, script).Run().OK() }
	s.copyFixtures = func(script string) { makeFixtures(r, script) }
	if w.image != nil {
		s.env = []string{strings.Join(append(append([]string{"RUN=nerdctl run --rm --net none"}, p.runtime(s)...), w.image(r)), " ")}
	} else {
		p.open(s)
	}
	if strings.Contains(w.warmUp+w.script, "$IMAGE") {
		s.env = append(s.env, "IMAGE="+r.Debian())
	}
	return s
}

var gitEnv = []string{
	"LC_ALL=C", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
	"GIT_AUTHOR_NAME=bench", "GIT_COMMITTER_NAME=bench", "EMAIL=bench@example.com",
}

func (s *session) command(dir, script string) *rig.Cmd {
	cmd := shell(s.r, dir, script)
	cmd.Env = append(append(cmd.Env, "PEER="+s.peer.name), s.env...)
	return cmd
}

// measured is like run, and counts the script's peak memory as the peer's.
func (s *session) measured(script string) string {
	result, peak := s.command(s.dir, script).Measure()
	s.peak = max(s.peak, peak)
	return result.OK()
}

// prepare runs a script off the clock and makes it durable.
func (s *session) prepare(script string) {
	s.copyFixtures(script)
	s.load()
	s.run(script)
	s.flush()
}

// await polls more often than the rig's Eventually, because its delay counts in the measured time.
func await(done func() bool) {
	for !done() {
		time.Sleep(5 * time.Millisecond)
	}
}

func shell(r *rig.Rig, dir, script string) *rig.Cmd {
	makeFixtures(r, script)
	cmd := r.Script(dir, script)
	cmd.Timeout, cmd.Env = timeout, append([]string{"FIXTURES=" + fixtures(), "SOURCE=" + rig.Source()}, gitEnv...)
	return cmd
}
