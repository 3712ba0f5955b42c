package records

import (
	"context"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

func effectsKey(ws grant.Workspace, run, name string) string {
	return ws.Key(grant.Reserved + "/effects/" + run + "/" + name)
}

// KeepEffects stores a part of the ledger's record of what a run has changed.
func (r *Records) KeepEffects(ctx context.Context, ws grant.Workspace, run, name string, data []byte) error {
	_, err := r.objects.Put(ctx, ws.Bucket, effectsKey(ws, run, name), data, storage.Header{ContentType: "application/zstd"}, storage.Condition{})
	return err
}

// Effects returns what KeepEffects has stored, or storage.ErrNotFound.
func (r *Records) Effects(ctx context.Context, ws grant.Workspace, run, name string) ([]byte, error) {
	return r.objects.ReadAll(ctx, ws.Bucket, effectsKey(ws, run, name))
}
