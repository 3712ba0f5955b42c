package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/version"
)

const (
	sendTimeout = 15 * time.Second
	// lease is how long a message stays with a replica that may have died while sending it.
	lease = 4 * sendTimeout
	// The pause before a message is tried again doubles from firstRetry to maxRetry.
	firstRetry = time.Second
	maxRetry   = time.Hour
)

// client follows no redirect, so that a message goes only where the configuration says.
var client = &http.Client{
	Timeout:       sendTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// sendNext tries the next message that is due. After a failure it reports no more, so that a receiver that is down or
// limits its rate is not sent the whole queue at once.
func (w *Webhook) sendNext(ctx context.Context) (more bool, _ error) {
	queue := w.Ledger.Deliveries
	m, err := queue.Take(ctx, w.hook.Name, time.Now(), time.Now().Add(lease))
	if errors.Is(err, ledger.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if time.Since(m.Created) > ledger.DeliveryLifetime {
		w.Log.Error("gave up a webhook's message", "message", m.ID, "attempts", m.Attempts-1)
		return true, queue.Drop(ctx, m.ID)
	}
	asked, err := w.send(ctx, m)
	switch {
	case err == nil:
		return true, queue.Drop(ctx, m.ID)
	case ctx.Err() != nil:
		return false, queue.Postpone(ctx, m.ID, time.Now())
	}
	pause := min(max(firstRetry<<min(m.Attempts-1, 16), asked), maxRetry)
	w.Log.Warn("cannot deliver a webhook's message yet", "message", m.ID, "retry_in", pause, "error", err)
	return false, queue.Postpone(ctx, m.ID, time.Now().Add(pause))
}

// send makes one attempt. With a refusal it returns the pause that the receiver asked for, if any. No error quotes the URL.
func (w *Webhook) send(ctx context.Context, m *ledger.Delivery) (retryAfter time.Duration, _ error) {
	req, err := w.request(ctx, m)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return 0, failure.Err
	} else if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // lets the connection be used again
	if resp.StatusCode/100 == 2 {
		return 0, nil
	}
	seconds, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32) // 0 if there is none
	return time.Duration(seconds) * time.Second, fmt.Errorf("the receiver answered with the status %d", resp.StatusCode)
}

// request reads the hook's secrets each time, so that setting or rotating one needs no restart.
func (w *Webhook) request(ctx context.Context, m *ledger.Delivery) (*http.Request, error) {
	address := w.hook.URL
	if w.hook.URLSecret != "" {
		value, err := w.Secret(ctx, w.hook.URLSecret)
		if err != nil {
			return nil, err
		}
		address = strings.TrimSpace(value)
	}
	if err := checkURL(address); err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(m.Body))
	if err != nil {
		return nil, err
	}
	now := time.Now()
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "grantd/"+version.String())
	req.Header.Set(standardwebhooks.HeaderWebhookID, m.ID)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if w.hook.Secret == "" {
		return req, nil
	}
	signature, err := w.sign(ctx, m, now)
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return req, err
}

func (w *Webhook) sign(ctx context.Context, m *ledger.Delivery, now time.Time) (string, error) {
	key, err := w.Secret(ctx, w.hook.Secret)
	if err != nil {
		return "", err
	}
	signer, err := standardwebhooks.NewWebhook(strings.TrimSpace(key))
	if err != nil {
		return "", api.WithHint(fmt.Errorf("the secret %s is not a key in base64", w.hook.Secret), "`openssl rand -base64 32` makes one")
	}
	return signer.Sign(m.ID, now, []byte(m.Body))
}
