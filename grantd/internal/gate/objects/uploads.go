package objects

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// abortBarredFor is how long grantd goes on trying to abort an upload that the store bars it from.
	abortBarredFor = 24 * time.Hour
	// startTolerance is how far from its record's time the store may date an upload. It covers the retries of the first
	// request, and the difference between the clocks.
	startTolerance = time.Minute
	// partsLandWithin is how long after an abort a part that was on its way may still reach the store.
	partsLandWithin = time.Minute
)

// trackedUpload is a multipart upload that the ledger knows of from before it begins until it has ended.
type trackedUpload struct {
	storage.Upload
	client *Client
	token  string
	// record is nil until the upload has been announced.
	record *ledger.Upload
}

func (c *Client) trackUpload(bucket, key string) *trackedUpload {
	return &trackedUpload{Upload: storage.Upload{Bucket: bucket, Key: key}, client: c, token: api.NewID()}
}

// announce tells the ledger that uploads to the key may be about to begin.
func (u *trackedUpload) announce(ctx context.Context) error {
	u.client.uploading.Store(u.token, struct{}{})
	u.record = &ledger.Upload{Token: u.token, Bucket: u.Bucket, Key: u.Key, Started: time.Now()}
	return u.client.ledger.SaveUpload(ctx, *u.record)
}

func (u *trackedUpload) start(ctx context.Context, h storage.Header) error {
	if err := u.announce(ctx); err != nil {
		return err
	}
	strays, err := u.client.StartUpload(ctx, &u.Upload, h)
	if err != nil {
		return err
	}
	fault.Point("commit-upload-started")
	if strays { // a retry may have begun other uploads, and a record without an id stands for them all
		return nil
	}
	u.record.ID = u.ID
	return u.client.ledger.SaveUpload(ctx, *u.record)
}

// end forgets an announced upload, and aborts it first unless the store is known to have nothing left of it. If that
// fails, the record stays for AbortAbandoned.
func (u *trackedUpload) end(ctx context.Context, nothingLeft bool) {
	defer u.client.uploading.Delete(u.token)
	if nothingLeft {
		LogCleanup(u.client.ledger.DropUpload(ctx, u.token))
	} else {
		LogCleanup(u.client.abortUpload(ctx, *u.record))
	}
}

// AbortAbandoned aborts the uploads that a crash or an outage left in a bucket, or for "" in any.
func (c *Client) AbortAbandoned(ctx context.Context, bucket string, now time.Time) error {
	c.repeatAborts(ctx, bucket, now)
	uploads, err := c.ledger.Uploads(ctx)
	for _, u := range uploads {
		if _, live := c.uploading.Load(u.Token); live || bucket != "" && u.Bucket != bucket {
			continue
		}
		switch failure := c.abortUpload(ctx, u); {
		case !storage.Barred(failure):
			err = errors.Join(err, failure)
		case now.Sub(u.Started) < abortBarredFor:
			LogCleanup(failure)
		default:
			slog.Warn("leaving an unfinished upload to the bucket's lifecycle rules", "error", failure)
			err = errors.Join(err, c.ledger.DropUpload(ctx, u.Token))
		}
	}
	return err
}

// abortUpload aborts the upload that u stands for and forgets it. Without an id, that is each upload to its key from about
// that time. A write that loses its upload this way is told to try again.
func (c *Client) abortUpload(ctx context.Context, u ledger.Upload) error {
	uploads := []storage.Upload{{Bucket: u.Bucket, Key: u.Key, ID: u.ID, Started: u.Started}}
	if u.ID == "" {
		var err error
		uploads, err = c.Uploads(ctx, u.Bucket, u.Key)
		if err != nil && api.CodeOf(err) != api.CodeInvalid { // which means that the bucket is gone
			return err
		}
	}
	for _, found := range uploads {
		if found.Key != u.Key && !strings.HasSuffix(u.Key, "/") || found.Started.Sub(u.Started).Abs() > startTolerance {
			continue
		}
		if err := c.Abort(ctx, found); err != nil && api.CodeOf(err) != api.CodeInvalid {
			return err
		}
		c.aborted.Store(storage.Upload{Bucket: found.Bucket, Key: found.Key, ID: found.ID}, time.Now())
	}
	return c.ledger.DropUpload(ctx, u.Token)
}

// repeatAborts aborts again what was aborted lately. A part that lands after the abort stays in the store, and on
// versitygw brings the upload back.
func (c *Client) repeatAborts(ctx context.Context, bucket string, now time.Time) {
	for key, at := range c.aborted.Range {
		u := key.(storage.Upload)
		if bucket != "" && u.Bucket != bucket {
			continue
		}
		LogCleanup(c.Abort(ctx, u))
		if now.Sub(at.(time.Time)) > partsLandWithin {
			c.aborted.Delete(key)
		}
	}
}
