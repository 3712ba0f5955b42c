package run

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// reconnectPause is short so that a revocation still arrives within a second of grantd's return.
const reconnectPause = 200 * time.Millisecond

// watcher acts on grantd's notices for one run.
type watcher struct {
	// stream is the client's Watch.
	stream func(ctx context.Context, after int64, each func(api.Notice) error) error
	// maxSilence is how long a connection may carry nothing before it is given up.
	maxSilence time.Duration
	view       *view
	stop       func(reason receipt.Stop, detail string)
	// renew puts the latest grant in force.
	renew func(context.Context) error
	// heartbeats is signaled by each heartbeat.
	heartbeats chan struct{}
}

// watch follows notices until ctx ends. It goes on after a stop, because it also tells grantd that the node is alive.
func (w *watcher) watch(ctx context.Context) {
	for {
		switch err := w.listen(ctx, false); api.CodeOf(err) {
		case api.CodeRevoked:
			w.stop(receipt.Revoked, "")
		case api.CodeExpired:
			w.stop(receipt.Expired, "")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectPause + rand.N(reconnectPause)):
		}
	}
}

// listen handles the notices of one connection. If once is set, it returns as soon as it has caught up.
func (w *watcher) listen(ctx context.Context, once bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(w.maxSilence, cancel)
	defer silence.Stop()
	var cuts changes // a cut can take several notices, and a heartbeat follows the last
	return w.stream(ctx, w.view.seq(), func(n api.Notice) error {
		silence.Reset(w.maxSilence)
		switch n.Kind {
		case api.NoticeRevoked:
			w.stop(receipt.Revoked, "")
		case api.NoticeGrant:
			return w.renew(ctx)
		case api.NoticeChanged:
			cuts.add(n.Paths)
		case api.NoticeHeartbeat:
			signal(w.heartbeats)
			w.view.receive(changes{n.Seq, cuts.paths})
			cuts = changes{}
			if once {
				return io.EOF
			}
		}
		return nil
	})
}

// catchUp shows the cuts that have ended by now. Without grantd it shows those that the watch has received.
func (w *watcher) catchUp(ctx context.Context) {
	_ = w.listen(ctx, true)
	w.view.advance(ctx)
}

// signal wakes the reader of a channel with room for one, without waiting for it.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
