package records

import (
	"context"
	"path"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Remove deletes a run's output, private state, model replies and effects. Its receipts stay.
func (r *Records) Remove(ctx context.Context, ws grant.Workspace, run string) error {
	var found []storage.Object
	for _, prefix := range []string{outputKey(ws, run), path.Dir(privateKey(ws, run, "")) + "/", replyKey(ws, run, ""), effectsKey(ws, run, "")} {
		err := r.objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
			for _, o := range page.Objects {
				found = append(found, storage.Object{Key: o.Key})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	_, err := r.objects.DeleteMany(ctx, ws.Bucket, found)
	return err
}
