// Package records stores what grantd keeps of a run in the workspace's reserved area, which no grant reaches: its
// receipts, its output, its private state, its model replies and its session's files. Callers decide who may have them.
package records

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Records serves all workspaces of one store.
type Records struct {
	objects  *objects.Client
	locks    *lock.Tables
	spoolDir string
}

// New returns a Records that keeps long receipts in spoolDir while they are read.
func New(o *objects.Client, locks *lock.Tables, spoolDir string) *Records {
	return &Records{o, locks, spoolDir}
}

func receiptKey(ws grant.Workspace, run string, edition int) string {
	return ws.Key(fmt.Sprintf("%s/receipts/%s/%d.json", grant.Reserved, run, edition))
}

func privateKey(ws grant.Workspace, run, container string) string {
	return ws.Key(path.Join(grant.Reserved, "private", run, container, "state.tar.zst"))
}

// replyKey lies in history, so that a reply expires with the inputs that a replay would also need.
func replyKey(ws grant.Workspace, run, name string) string {
	return ws.Key(history.Dir + "replies/" + run + "/" + name)
}

// PutReceipt stores a receipt beside the run's earlier editions. None of them ever expires.
func (r *Records) PutReceipt(ctx context.Context, signed *receipt.Spooled) error {
	ws, text := signed.Run.Workspace, signed.Text()
	target := &objects.Target{Key: receiptKey(ws, signed.Run.ID, signed.Edition), Header: storage.Header{ContentType: "application/json"}}
	// The write has no condition and copies nothing, so the store need not be probed.
	err := r.write(ctx, ws, storage.Conditions{}, target, text.Size(), text)
	if storage.Barred(err) {
		r.objects.MarkBarred(ws)
	}
	return err
}

// Receipt returns an edition of a run's receipt as the bucket has it, or storage.ErrNotFound. The caller closes it.
func (r *Records) Receipt(ctx context.Context, ws grant.Workspace, run string, edition int) (*receipt.Spooled, error) {
	return receipt.Spool(r.spoolDir, func(w io.Writer) error {
		return r.copy(ctx, ws.Bucket, receiptKey(ws, run, edition), func(int64) {}, w)
	})
}

// KeepPrivate stores the private state of one of a run's containers. It also serves a run whose grant has ended.
func (r *Records) KeepPrivate(ctx context.Context, run *access.Run, state api.PrivateState, body io.Reader) error {
	return r.keep(ctx, run, &objects.Target{
		Key: privateKey(run.Claims.Workspace, run.ID, state.Container), Header: storage.Header{ContentType: "application/zstd"},
		SHA256: state.SHA256, Name: "the private state",
	}, state.Size, body)
}

// keep stores size bytes of body as target.
func (r *Records) keep(ctx context.Context, run *access.Run, target *objects.Target, size int64, body io.Reader) error {
	ws := run.Claims.Workspace
	ctx, unlock, err := r.locks.Runs.Lock(ctx, lock.Set{run.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	enforced, err := r.objects.Conditions(ctx, ws)
	if err != nil {
		return err
	}
	return r.write(ctx, ws, enforced, target, size, body)
}

func (r *Records) write(ctx context.Context, ws grant.Workspace, enforced storage.Conditions, target *objects.Target, size int64, body io.Reader) error {
	t := r.objects.NewTransfer(ctx, ws, enforced, objects.NewBody(body, size))
	defer t.Close()
	target.Content, target.Done = objects.Content{{Size: size, Inline: true}}, func(_ objects.Written, err error) error { return err }
	t.Write(target)
	return t.Wait()
}

// CopyPrivate writes what KeepPrivate has stored to w, after telling begin its size.
func (r *Records) CopyPrivate(ctx context.Context, ws grant.Workspace, run, container string, begin func(size int64), w io.Writer) error {
	err := r.copy(ctx, ws.Bucket, privateKey(ws, run, container), begin, w)
	if errors.Is(err, storage.ErrNotFound) {
		return &api.Error{
			Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has no private state", path.Join(run, container)),
			Hint: "it is kept when a container exits, if the grant has capture on; in a pod, name the container",
		}
	}
	return err
}

// copy writes an object to w, after telling begin its size.
func (r *Records) copy(ctx context.Context, bucket, key string, begin func(size int64), w io.Writer) error {
	o, err := r.objects.Head(ctx, bucket, key)
	if err != nil {
		return err
	}
	t := r.objects.NewTransfer(ctx, grant.Workspace{Bucket: bucket}, storage.Conditions{}, nil)
	defer t.Close()
	begun := sync.OnceFunc(func() { begin(o.Size) })
	return t.Stream(objects.Content{objects.SpanOf(o)}, func(part []byte) error {
		begun()
		_, err := w.Write(part)
		return err
	})
}

// KeepReply records a reply that a run had from a model.
func (r *Records) KeepReply(ctx context.Context, ws grant.Workspace, run, name string, reply []byte) error {
	_, err := r.objects.Put(ctx, ws.Bucket, replyKey(ws, run, name), reply, storage.Header{}, storage.Condition{})
	return err
}

// Reply returns what KeepReply recorded, or nil if there is no such record.
func (r *Records) Reply(ctx context.Context, ws grant.Workspace, run, name string) ([]byte, error) {
	reply, err := r.objects.ReadAll(ctx, ws.Bucket, replyKey(ws, run, name))
	return reply, objects.Ignore(err, storage.ErrNotFound)
}
