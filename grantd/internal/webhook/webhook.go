// Package webhook tells other systems of what needs a person, by HTTP.
//
// Each replica turns the ledger's notices into messages, and the ledger queues each message once. Whichever replica takes
// one sends it, until the receiver accepts it or it is too old.
package webhook

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	// queuePause is the least time between two looks at the notices.
	queuePause = 100 * time.Millisecond
	// saveEvery is how often a webhook's position is stored while no notice concerns it.
	saveEvery = time.Minute
	// idlePause is how often a replica looks for messages that have come due, and its pause after a failure.
	idlePause = time.Second
)

// Options are what webhooks need of grantd.
type Options struct {
	Ledger *ledger.Ledger
	Log    *slog.Logger
	// Describe adds to an update the record that it is about.
	Describe func(context.Context, ledger.Update) (api.Update, error)
	// Secret returns the value of one of the platform's internal secrets.
	Secret func(ctx context.Context, name string) (string, error)
}

// Webhook serves one Hook on one replica.
type Webhook struct {
	Options
	hook Hook
	// queued wakes the sender.
	queued chan struct{}
	// seq is the last notice that has been looked at, and saved is when the ledger was last told that.
	seq   int64
	saved time.Time
}

// New returns a webhook that will miss nothing from now on. Check must have accepted the hook.
func New(ctx context.Context, hook Hook, o Options) (w *Webhook, err error) {
	o.Log = o.Log.With("webhook", hook.Name)
	w = &Webhook{Options: o, hook: hook, queued: make(chan struct{}, 1), saved: time.Now()}
	w.seq, err = o.Ledger.Deliveries.Position(ctx, hook.Name, w.saved)
	return w, err
}

// Run queues and sends messages until ctx ends.
func (w *Webhook) Run(ctx context.Context) {
	changed, stop := w.Ledger.FollowAll()
	defer stop()
	var wg sync.WaitGroup
	wg.Go(func() { w.repeat(ctx, "queue", changed, w.queueNext) })
	w.repeat(ctx, "send", w.queued, w.sendNext)
	wg.Wait()
}

// repeat calls step for as long as it has more to do, and again when woken or after idlePause.
func (w *Webhook) repeat(ctx context.Context, verb string, woken <-chan struct{}, step func(context.Context) (more bool, _ error)) {
	for ctx.Err() == nil {
		more, err := step(ctx)
		wake := woken
		if err != nil && ctx.Err() == nil {
			w.Log.Error("cannot "+verb+" a webhook's messages", "error", err)
			wake = nil
		} else if more {
			continue
		}
		time.Sleep(queuePause)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(idlePause):
		}
	}
}

// queueNext turns the next few notices into messages.
func (w *Webhook) queueNext(ctx context.Context) (more bool, _ error) {
	last, err := w.Ledger.LastNotice(ctx)
	if err != nil {
		return false, err
	}
	if last < w.seq { // the ledger was restored from a backup
		w.seq, err = w.Ledger.Deliveries.Position(ctx, w.hook.Name, time.Now())
		return true, err
	}
	updates, next, err := w.Ledger.Updates(ctx, ledger.Viewer{All: true}, true, w.seq, last)
	if err != nil {
		return false, err
	}
	messages, err := w.messages(ctx, updates)
	if err != nil {
		return false, err
	}
	if len(messages) > 0 || time.Since(w.saved) >= saveEvery {
		if err := w.queue(ctx, messages, next); err != nil {
			return false, err
		}
	}
	w.seq = next
	return next < last, nil
}

func (w *Webhook) messages(ctx context.Context, updates []ledger.Update) (messages []ledger.Delivery, _ error) {
	for _, found := range updates {
		if !w.hook.wants(found.Kind) || found.Again {
			continue
		}
		u, err := w.Describe(ctx, found)
		if err != nil {
			return nil, err
		}
		// The end of a command such as `ws cp` is no news to whoever typed it.
		if !w.hook.serves(subjectOf(u).user()) || u.Kind == api.UpdateEnded && u.Run.Kind == api.KindAPI {
			continue
		}
		body, err := w.hook.Format.body(u)
		if err != nil {
			return nil, err
		}
		messages = append(messages, ledger.Delivery{ID: "msg_" + api.NewID(), Seq: u.Seq, Created: u.Time, Body: string(body)})
	}
	return messages, nil
}

func (w *Webhook) queue(ctx context.Context, messages []ledger.Delivery, seq int64) error {
	dropped, err := w.Ledger.Deliveries.Add(ctx, w.hook.Name, messages, seq, time.Now())
	if err != nil {
		return err
	}
	if dropped > 0 {
		w.Log.Error("dropped a webhook's oldest messages, because too many wait", "dropped", dropped)
	}
	w.saved = time.Now()
	select {
	case w.queued <- struct{}{}:
	default:
	}
	return nil
}
