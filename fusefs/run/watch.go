package run

import (
	"context"
	"io"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// reconnectPause is short so that a revocation still arrives within a second of grantd's return.
const reconnectPause = 200 * time.Millisecond

// watch follows grantd's notices until ctx ends. It goes on after a stop, because it also tells grantd that the node
// is alive.
func (r *Run) watch(ctx context.Context) {
	for {
		switch err := r.listen(ctx, false); api.CodeOf(err) {
		case api.CodeRevoked:
			r.stop(receipt.Revoked, "")
		case api.CodeExpired:
			r.stop(receipt.Expired, "")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectPause + rand.N(reconnectPause)):
		}
	}
}

// listen handles the notices of one connection, and gives up on one that has gone silent. If brief is set it
// only catches up.
func (r *Run) listen(ctx context.Context, brief bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(r.record.Node.FreezeAfter, cancel)
	defer silence.Stop()
	var cuts changes // a cut can take several notices, and a heartbeat follows the last
	return r.client.Watch(ctx, r.view.seq(), func(n api.Notice) error {
		silence.Reset(r.record.Node.FreezeAfter)
		switch n.Kind {
		case api.NoticeRevoked:
			r.stop(receipt.Revoked, "")
		case api.NoticeGrant:
			if err := r.renew(ctx); err != nil {
				return err
			}
		case api.NoticeChanged:
			cuts.add(n.Paths)
		case api.NoticeHeartbeat:
			nudge(r.heard)
			r.view.hear(changes{n.Seq, cuts.paths})
			if cuts = (changes{}); brief {
				return io.EOF
			}
		}
		return nil
	})
}

// catchUp shows the cuts that have ended by now. Without grantd it shows those that the watch has heard of.
func (r *Run) catchUp(ctx context.Context) {
	_ = r.listen(ctx, true)
	r.view.advance(ctx)
}

// renew learns the latest grant. It asks for that, where it could take a notice's token, because the watch and an
// approved request both call it, and an older token must not replace a newer one.
func (r *Run) renew(ctx context.Context) error {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	token, err := r.client.Token(ctx)
	if err != nil {
		return err
	}
	digest := receipt.TokenDigest(token)
	if digest == r.token {
		return nil
	}
	claims, err := grant.Parse(token)
	if err != nil {
		return err
	}
	if err := r.log.Append(receipt.Event{Kind: receipt.Amended, SHA256: digest}); err != nil {
		return err
	}
	r.token = digest
	r.claims.Store(r.rehearsal.Over(claims))
	nudge(r.view.outdated)
	return nil
}

// guard stops the run when its grant runs out, and keeps it frozen while grantd is silent.
func (r *Run) guard(ctx context.Context, freeze func(bool)) {
	cutOff := time.NewTimer(r.record.Node.FreezeAfter)
	defer cutOff.Stop()
	frozen := false
	set := func(want bool) {
		if frozen != want {
			frozen = want
			freeze(want)
		}
	}
	defer set(false)
	for {
		// Timers stand still while the machine sleeps, so look at the wall clock every second.
		left := time.Until(r.Claims().Expiry())
		if left <= 0 {
			r.stop(receipt.Expired, "")
		}
		select {
		case <-ctx.Done():
			return
		case <-r.stopped:
			return
		case <-r.heard:
			cutOff.Reset(r.record.Node.FreezeAfter)
			if frozen {
				slog.Info("thawing the run: grantd is back", "run", r.ID)
			}
			set(false)
		case <-cutOff.C:
			slog.Warn("freezing the run: grantd is silent", "run", r.ID)
			set(true)
		case <-time.After(min(left, time.Second)):
		}
	}
}

// nudge wakes the reader of a channel with room for one, without waiting for it.
func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
