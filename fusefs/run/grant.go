package run

import (
	"context"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// renew puts the latest grant in force. It asks grantd for the token, and does not take a notice's, because the watch and
// an approved request both call it, and an older token must not replace a newer one.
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
	r.claims.Store(r.replayScope.Over(claims))
	signal(r.view.needsRefresh)
	return nil
}

// enforceGrant stops the run when its grant runs out, and keeps it frozen while grantd is silent.
func (r *Run) enforceGrant(ctx context.Context, freeze func(bool)) {
	silence := time.NewTimer(r.record.Node.FreezeAfter)
	defer silence.Stop()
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
		case <-r.watcher.heartbeats:
			silence.Reset(r.record.Node.FreezeAfter)
			if frozen {
				slog.Info("thawing the run: grantd is back", "run", r.ID)
			}
			set(false)
		case <-silence.C:
			slog.Warn("freezing the run: grantd is silent", "run", r.ID)
			set(true)
		case <-time.After(min(left, time.Second)):
		}
	}
}
