package run

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// watched is a watcher between a grantd that the test plays and a tree whose store never answers.
type watched struct {
	refresher
	notices  chan api.Notice
	away     atomic.Bool
	stops    chan receipt.Stop
	advances chan []string
}

func (w *watched) Advance(_ context.Context, _ int64, paths []string, _ bool) error {
	w.advances <- paths
	return nil
}

func (w *watched) Refresh(ctx context.Context, _ []string) error {
	<-ctx.Done()
	return ctx.Err()
}

func (w *watched) stream(ctx context.Context, _ int64, each func(api.Notice) error) error {
	for !w.away.Load() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case n := <-w.notices:
			if err := each(n); err != nil {
				return err
			}
		}
	}
	return &api.Error{Code: api.CodeUnavailable}
}

// startWatcher must be called on a synctest clock.
func startWatcher(t *testing.T) *watched {
	w := &watched{notices: make(chan api.Notice), stops: make(chan receipt.Stop, 1), advances: make(chan []string, 1)}
	view := newView(w, nil, 0)
	watcher := &watcher{
		stream: w.stream, maxSilence: time.Minute, view: view,
		stop: func(reason receipt.Stop, _ string) { w.stops <- reason },
	}
	go watcher.watch(t.Context())
	go view.keepAdvancing(t.Context())
	go view.keepRefreshing(t.Context(), new(Run).Claims)
	return w
}

func TestEveryCutShowsAtOnceAndWholeWhileTheStoreIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatcher(t)
		began := time.Now()
		for seq := int64(1); seq <= 10; seq++ {
			want := []string{fmt.Sprint("a", seq), fmt.Sprint("b", seq)}
			w.notices <- api.Notice{Seq: seq, Kind: api.NoticeChanged, Paths: want[:1]}
			synctest.Wait()
			w.notices <- api.Notice{Seq: seq, Kind: api.NoticeChanged, Paths: want[1:]}
			w.notices <- api.Notice{Seq: seq, Kind: api.NoticeHeartbeat}
			if got := <-w.advances; !slices.Equal(got, want) || time.Since(began) > 0 {
				t.Fatalf("%q showed after %v, want %q at once", got, time.Since(began), want)
			}
		}
	})
}

func TestARevocationStopsTheRunWithinASecondOfGrantdsReturn(t *testing.T) {
	for outage, limit := range map[time.Duration]time.Duration{0: 0, time.Second: time.Second / 2, time.Hour: time.Second / 2} {
		synctest.Test(t, func(t *testing.T) {
			w := startWatcher(t)
			w.away.Store(outage > 0)
			time.Sleep(outage)
			w.away.Store(false)
			back := time.Now()
			w.notices <- api.Notice{Kind: api.NoticeRevoked}
			if reason := <-w.stops; reason != receipt.Revoked || time.Since(back) > limit {
				t.Errorf("after an outage of %v, the run was stopped as %q in %v", outage, reason, time.Since(back))
			}
		})
	}
}
