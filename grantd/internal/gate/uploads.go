package gate

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// trackedUpload is a multipart upload that the ledger knows of from before it begins until it has ended, so that none
// outlives a crash.
type trackedUpload struct {
	storage.Upload
	g     *Gate
	token string
	// record is what the ledger holds, once it holds anything.
	record *Upload
}

func (g *Gate) trackUpload(bucket, key string) *trackedUpload {
	return &trackedUpload{Upload: storage.Upload{Bucket: bucket, Key: key}, g: g, token: api.NewID()}
}

// announce tells the ledger that uploads to the key may be about to begin.
func (u *trackedUpload) announce(ctx context.Context) error {
	u.g.writes.uploading.Store(u.token, struct{}{})
	u.record = &Upload{Token: u.token, Bucket: u.Bucket, Key: u.Key, Started: time.Now()}
	return u.g.ledger.SaveUpload(ctx, *u.record)
}

func (u *trackedUpload) start(ctx context.Context, h storage.Header) error {
	if err := u.announce(ctx); err != nil {
		return err
	}
	strays, err := u.g.store.StartUpload(ctx, &u.Upload, h)
	if err != nil {
		return err
	}
	fault.Point("commit-upload-started")
	if strays { // the record keeps no id, so that all are looked for
		return nil
	}
	u.record.ID = u.ID
	return u.g.ledger.SaveUpload(ctx, *u.record)
}

// end leaves nothing of the upload. What it cannot clear away now stays in the ledger for sweepUploads.
func (u *trackedUpload) end(ctx context.Context, completed bool) {
	if u.record != nil {
		u.endAs(ctx, completed && u.record.ID != "")
	}
}

// endAs is end for an upload that was announced. cleared means that the store is known to have nothing left of it.
func (u *trackedUpload) endAs(ctx context.Context, cleared bool) {
	defer u.g.writes.uploading.Delete(u.token)
	if cleared {
		logLeftover(u.g.ledger.DropUpload(ctx, u.token))
	} else {
		logLeftover(u.g.clearUpload(ctx, *u.record))
	}
}

func logLeftover(err error) {
	if err != nil {
		slog.Warn("clearing up after a write has to wait", "error", err)
	}
}

// barredPatience is how long grantd goes on trying to abort an upload that the store bars it from.
const barredPatience = 24 * time.Hour

// sweepUploads aborts the uploads in a bucket, or for "" in all, that a crash or an outage left behind.
func (g *Gate) sweepUploads(ctx context.Context, bucket string, now time.Time) error {
	uploads, err := g.ledger.Uploads(ctx)
	for _, u := range uploads {
		if _, live := g.writes.uploading.Load(u.Token); live || bucket != "" && u.Bucket != bucket {
			continue
		}
		switch failure := g.clearUpload(ctx, u); {
		case !storage.Barred(failure):
			err = errors.Join(err, failure)
		case now.Sub(u.Started) < barredPatience:
			logLeftover(failure)
		default:
			slog.Warn("leaving an unfinished upload to the bucket's lifecycle rules", "error", failure)
			err = errors.Join(err, g.ledger.DropUpload(ctx, u.Token))
		}
	}
	return err
}

// strayWindow is how far from its record's time the store may date an upload: the retries of its first request, and
// the difference between the clocks.
const strayWindow = time.Minute

// clearUpload aborts the upload that u stands for and forgets it. With no id, that is each upload to its key from
// about that time; a write that loses its upload this way is told to try again.
func (g *Gate) clearUpload(ctx context.Context, u Upload) error {
	uploads := []storage.Upload{{Bucket: u.Bucket, Key: u.Key, ID: u.ID, Started: u.Started}}
	if u.ID == "" {
		var err error
		if uploads, err = g.store.Uploads(ctx, u.Bucket, u.Key); err != nil && api.CodeOf(err) != api.CodeInvalid {
			return err // CodeInvalid means that the bucket is gone
		}
	}
	for _, found := range uploads {
		if found.Key != u.Key && !strings.HasSuffix(u.Key, "/") || found.Started.Sub(u.Started).Abs() > strayWindow {
			continue
		}
		if err := g.store.Abort(ctx, found); err != nil && api.CodeOf(err) != api.CodeInvalid {
			return err
		}
	}
	return g.ledger.DropUpload(ctx, u.Token)
}
