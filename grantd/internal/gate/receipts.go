package gate

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func receiptKey(ws grant.Workspace, run string, edition int) string {
	return ws.Key(fmt.Sprintf("%s/receipts/%s/%d.json", grant.Reserved, run, edition))
}

// PutReceipt stores a receipt beside the run's earlier editions. None of them ever expires.
func (g *Gate) PutReceipt(ctx context.Context, r *receipt.Receipt) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	ws := r.Run.Workspace
	header := storage.Header{ContentType: "application/json"}
	_, err = g.store.Put(ctx, ws.Bucket, receiptKey(ws, r.Run.ID, r.Edition), text, header, storage.Condition{})
	if storage.Barred(err) {
		g.reached.Remove(ws)
	}
	return err
}

// Receipt returns an edition of a run's receipt as the bucket has it, or storage.ErrNotFound.
func (g *Gate) Receipt(ctx context.Context, ws grant.Workspace, run string, edition int) (*receipt.Receipt, error) {
	object, err := g.store.Head(ctx, ws.Bucket, receiptKey(ws, run, edition))
	if err != nil {
		return nil, err
	}
	text := make([]byte, object.Size)
	if err := g.store.Get(ctx, ws.Bucket, object.Key, object.ETag, 0, text); err != nil {
		return nil, err
	}
	return receipt.Parse(text)
}
