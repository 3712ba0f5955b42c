package gate

import (
	"context"
	"errors"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// replyKey lies in history, so that a reply expires with the inputs that a replay would also need.
func replyKey(ws grant.Workspace, run, name string) string {
	return ws.Key(historyDir + "replies/" + run + "/" + name)
}

// KeepReply records a reply that a run had from a model.
func (g *Gate) KeepReply(ctx context.Context, ws grant.Workspace, run, name string, reply []byte) error {
	_, err := g.store.Put(ctx, ws.Bucket, replyKey(ws, run, name), reply, storage.Header{}, storage.Condition{})
	return err
}

// Reply returns what KeepReply recorded, or nil if there is no such record.
func (g *Gate) Reply(ctx context.Context, ws grant.Workspace, run, name string) ([]byte, error) {
	reply, err := g.store.ReadAll(ctx, ws.Bucket, replyKey(ws, run, name))
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil
	}
	return reply, err
}
