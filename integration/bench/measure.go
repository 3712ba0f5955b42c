package main

import (
	"cmp"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

const timeout = 15 * time.Minute

// A sample is one measurement.
type sample struct {
	// mounting is the time that mounting took, which elapsed includes only if the row says so.
	mounting, elapsed time.Duration
	bill              bill
	// gets counts the requests for the content of workspace files.
	gets  int
	usage usage
	// memory has the peaks of the peer's own process and of grantd, or 0.
	memory [2]int64
	result string
}

// measure does a row's work once, in a new rig.
func measure(t *limited, w row, p peer) sample {
	r := rig.New(t, rig.Options{Timeout: timeout})
	setUpBucket(r, w, p)
	startClock := func() {
		r.Proxy.SetDelay(*cmp.Or(w.delay, delay))
		r.Proxy.Forget()
	}

	var out sample
	startClock()
	began := time.Now()
	s := open(r, w, p)
	out.mounting = time.Since(began)
	script := cmp.Or(w.by[p.name], w.script)
	s.copyFixtures(script)
	if w.warmUp != "" {
		r.Proxy.SetDelay(0)
		s.prepare(w.warmUp)
		awaitIdle(r)
		startClock()
	}

	touchMemory(r, w)
	stopProfile := s.profile()
	inTime := t.watch(s, w.limit())
	before, began := s.usage(), time.Now()
	if w.warmUp == "" {
		s.load()
	}
	if w.work != nil {
		out.result = w.work(s)
	} else {
		out.result = s.run(script)
	}
	if w.stored != "" {
		s.flush()
	}
	out.elapsed = time.Since(began)
	inTime()
	out.usage, out.bill = s.usage().since(before), billed(r.Proxy)
	out.gets = r.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Not(s3proxy.Key(".grantfs/")))
	stopProfile()

	if w.withMounting {
		out.elapsed += out.mounting
	}
	out.memory[0] = s.peak
	if s.server != 0 {
		out.memory[0] = r.PeakMemory(s.server)
	}
	if p.ours {
		out.memory[1] = r.PeakMemory(r.Grantd.PID())
	}
	r.Proxy.SetDelay(0)
	out.result += finish(s)
	return out
}

// setUpBucket fills the bucket and leaves the node and grantd cold.
func setUpBucket(r *rig.Rig, w row, p peer) {
	if p.setUp != nil {
		p.setUp(r)
	}
	if w.image != nil {
		w.image(r)
	}
	earlierRun := func(script string, keepCache bool) {
		s := open(r, row{}, p.writer())
		s.prepare(script)
		s.close()
		if p.keeps == localFiles {
			return
		}
		awaitIdle(r)
		if !keepCache {
			r.EmptyCache()
		}
		r.Grantd.Stop()
		r.Grantd.Start()
	}
	switch {
	case w.seed == "":
	case p.keeps != objects:
		earlierRun("cp -r $FIXTURES/"+w.seed+" .", false)
	case w.grow != "":
		grow(r, w.seed, w.grow)
	default:
		upload(r, w.seed)
	}
	if w.earlier != "" {
		earlierRun(w.earlier, w.keepCache)
	}
	makeFixtures(r, w.script+" "+w.by[p.name])
	r.Sh(r.Dir, "sync -f .").OK()
}

// awaitIdle waits until what a peer does in the background has ended.
func awaitIdle(r *rig.Rig) {
	r.Eventually("the store to fall quiet", func() bool {
		before := r.Proxy.Count()
		time.Sleep(300 * time.Millisecond)
		return r.Proxy.Count() == before
	})
}

// finish ends the session, and runs the row's check on what the peer had stored when the clock stopped.
func finish(s *session) string {
	r := s.r
	switch {
	case s.row.stored == "":
		defer s.close()
		return s.command(s.dir, s.row.exported).Run().OK()
	case s.peer.keeps == localFiles:
		s.close()
		return s.command(s.dir, s.row.stored).Run().OK()
	case s.peer.keeps == objects:
		const snapshot = "/var/lib/snapshot"
		r.Sh(rig.BucketDir, "mkdir "+snapshot+"; ls -A | sed '/^.grantfs$/d; /^.sgwtmp$/d' | xargs -r cp -alt "+snapshot).OK()
		s.close()
		return s.command(snapshot, s.row.stored).Run().OK()
	default: // only the peer can read what it has stored
		s.close()
		r.EmptyCache()
		s = open(r, s.row, s.peer)
		defer s.close()
		return s.command(s.dir, s.row.stored).Run().OK()
	}
}

// limited is the T of a measurement that may pass its limit. What fails after that is no failure, and is not shown.
type limited struct {
	rig.T
	passed atomic.Bool
}

// watch kills the server of another tool's mount at the limit. If that has happened, inTime ends the measurement.
func (t *limited) watch(s *session, limit time.Duration) (inTime func()) {
	if s.peer.ours || s.server == 0 {
		return func() {}
	}
	timer := time.AfterFunc(limit, func() {
		t.passed.Store(true)
		_ = syscall.Kill(s.server, syscall.SIGKILL) // it may have crashed
	})
	t.Cleanup(func() { timer.Stop() })
	return func() {
		if !timer.Stop() {
			t.passed.Store(true)
			runtime.Goexit()
		}
	}
}

func (t *limited) Failed() bool { return t.passed.Load() || t.T.Failed() }

func (t *limited) Logf(format string, args ...any) {
	if !t.passed.Load() {
		t.T.Logf(format, args...)
	}
}

func (t *limited) Fatalf(format string, args ...any) {
	if t.passed.Load() {
		runtime.Goexit()
	}
	t.T.Fatalf(format, args...)
}
