package server_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// content is more than a connection's buffers take, so a sender that has written it knows that grantd is reading.
var content = strings.Repeat("0123456789abcdef", 1<<17)

// stoppedCut is a cut whose sender stops before its last byte.
type stoppedCut struct {
	resume context.CancelFunc
	result *api.CutResult
	done   chan error
}

func cutOf(size int, paths ...string) *api.Cut {
	cut := &api.Cut{ID: api.NewID()}
	for _, path := range paths {
		cut.Changes = append(cut.Changes, api.Change{Op: api.OpPut, Path: path, Content: []api.Piece{{Size: int64(size)}}})
	}
	return cut
}

// stop sends all of a cut but its end.
func (w *fixture) stop(run *api.RunClient, cut *api.Cut) *stoppedCut {
	resumed, resume := context.WithCancel(w.ctx)
	s, stopped := &stoppedCut{resume: resume, done: make(chan error, 1)}, make(chan struct{})
	go func() {
		var err error
		s.result, err = run.Commit(w.ctx, cut, func(i int, out io.Writer) error {
			text := content[:cut.Changes[i].Size()]
			_, err := io.WriteString(out, text[:len(text)-1])
			if err == nil && i == len(cut.Changes)-1 {
				close(stopped)
				<-resumed.Done()
			}
			if err == nil {
				_, err = io.WriteString(out, text[len(text)-1:])
			}
			return err
		})
		s.done <- err
	}()
	select {
	case <-stopped:
	case err := <-s.done:
		w.t.Fatalf("the cut ended early: %v", err)
	}
	return s
}

func (s *stoppedCut) finish() (*api.CutResult, error) {
	s.resume()
	err := <-s.done
	return s.result, err
}

// soon returns a fixture whose calls end before grantd would give up on a client that sends nothing.
func (w *fixture) soon() *fixture {
	ctx, cancel := context.WithTimeout(w.ctx, testTimeout)
	w.t.Cleanup(cancel)
	return &fixture{w.Daemon, w.t, ctx}
}

func (w *fixture) wantPublished(result *api.CutResult, err error) {
	w.t.Helper()
	check(w.t, err)
	for _, r := range result.Results {
		want(w.t, "the outcome", r.Outcome, api.Published)
	}
}

func TestStoppedSenderGivesWayOnceToACutOfTheSameFile(t *testing.T) {
	w := newFixture(t)
	slow, rival := w.Run(w.Mint(everything)), w.Run(w.Mint(everything))
	cut := cutOf(len(content), "dir/first", "dir/second")
	publish := func(path string) {
		result, err := w.soon().commit(rival, path)
		w.wantPublished(result, err)
	}
	remove := func(path string) {
		must(rival.Workspace().Delete(w.soon().ctx, path, api.AnyVersion))(t)
	}

	first := w.stop(slow, cut)
	publish("dir/second")
	wantError(t, errOf(first.finish()), api.CodeUnavailable, "")
	want(t, "the number of half published files", len(must(rival.Stat(w.ctx, "dir/first"))(t)), 0)

	second := w.stop(slow, cut)
	remove("dir/second")
	result, err := second.finish()
	w.wantPublished(result, err)
	file := must(rival.Workspace().Open(w.ctx, "dir/second", 0, 0))(t)
	defer file.Close()
	want(t, "whether the file is whole", string(must(io.ReadAll(file))(t)) == content, true)
}

func TestStoppedSenderGoesOnBesideCutsOfOtherFiles(t *testing.T) {
	w := newFixture(t)
	stopped := w.stop(w.Run(w.Mint(everything)), cutOf(len(content), "dir/slow"))
	result, err := w.soon().commit(w.Run(w.Mint(everything)), "dir/quick")
	w.wantPublished(result, err)
	result, err = stopped.finish()
	w.wantPublished(result, err)
}

func TestStoppedSenderGivesWayToItsReviewer(t *testing.T) {
	w := newFixture(t)
	reviewed := everything
	reviewed.Mode = grant.Review
	run := w.Run(w.Mint(reviewed))
	must(w.commit(run, "held"))(t)
	stopped := w.stop(run, cutOf(len(content), "slow"))
	must(w.Run(w.mint(w.Client, "reviewer", everything)).Apply(w.soon().ctx, api.HeldRequest{Run: run.ID()}))(t)
	wantError(t, errOf(stopped.finish()), api.CodeUnavailable, "")
}

func TestFloodOverDelegatedGrantsLeavesRequestsForOthers(t *testing.T) {
	w := newFixture(t)
	w.Put("flood", "x")
	w.Put("quiet", "x")
	root := w.Run(w.Mint(everything))
	rangeOf := func(path string) api.Range {
		return api.Range{Source: api.Source{Path: path, Version: must(root.Stat(w.ctx, path))(t)[0].Version}, Size: 1}
	}
	flood, quiet := make([]api.Range, 10), rangeOf("quiet")
	for i, r := 0, rangeOf("flood"); i < len(flood); i++ {
		flood[i] = r
	}
	stall := w.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("flood"))
	defer stall.Remove()
	const grants, storeRequests = 40, 256
	failed := func(_ int, _ []byte, failure error) error { return failure }
	ended := make(chan error, grants)
	for range grants {
		child := w.Run(must(root.Delegate(w.ctx, api.Delegation{Agent: grantdtest.Agent, Scope: reading("flood")}))(t).Token)
		go func() { ended <- child.Read(w.ctx, flood, failed) }()
	}
	eventually(t, "the flood to fill the store's requests", func() bool { return stall.Hits() >= storeRequests })

	run := w.Run(w.Mint(everything))
	check(t, run.Read(w.ctx, []api.Range{quiet}, failed))
	result, err := w.commit(run, "reply")
	w.wantPublished(result, err)
	want(t, "the number of the flood's calls that ended first", len(ended), 0)
	stall.Remove()
	for range grants {
		check(t, <-ended)
	}
}
