package gate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// privateKey lies in the reserved area, which no grant reaches.
func privateKey(ws grant.Workspace, run, container string) string {
	return ws.Key(path.Join(grant.Reserved, "private", run, container, "state.tar.zst"))
}

// KeepPrivate stores the private state of one of a run's containers. Like Commit, it serves a run whose grant has ended.
func (g *Gate) KeepPrivate(ctx context.Context, run *Run, state api.PrivateState, body io.Reader) error {
	ws := run.Claims.Workspace
	key := privateKey(ws, run.ID, state.Container)
	ctx, unlock, err := g.writes.runs.lock(ctx, lockSet{run.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	enforced, err := g.conditions(ctx, ws)
	if err != nil {
		return err
	}
	t := g.newTransfer(ctx, ws.Bucket, enforced, &inflow{r: body, left: state.Size})
	defer t.close()
	t.write(&target{
		key: key, header: storage.Header{ContentType: "application/zstd"}, content: content{{size: state.Size, inline: true}},
		sha256: state.SHA256, path: "the private state", done: func(_ written, err error) error { return err },
	})
	return t.wait()
}

// CopyPrivate writes what KeepPrivate has stored to w, after telling begin its size.
func (g *Gate) CopyPrivate(ctx context.Context, ws grant.Workspace, run, container string, begin func(size int64), w io.Writer) error {
	o, err := g.store.Head(ctx, ws.Bucket, privateKey(ws, run, container))
	if errors.Is(err, storage.ErrNotFound) {
		return &api.Error{
			Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has no private state", path.Join(run, container)),
			Hint: "it is kept when a container exits, if the grant has capture on; in a pod, name the container",
		}
	} else if err != nil {
		return err
	}
	buf := make([]byte, min(o.Size, partSize))
	for at := int64(0); at < o.Size; at += partSize {
		part := buf[:min(o.Size-at, partSize)]
		if err := g.store.Get(ctx, ws.Bucket, o.Key, o.ETag, at, part); err != nil {
			return err
		}
		if at == 0 {
			begin(o.Size)
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}
