package records

import (
	"context"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// archiveKey has the version of the archives' format in it.
func archiveKey(ws grant.Workspace, id string) string {
	return ws.Key(grant.Reserved + "/sessions/1/" + id)
}

// KeepArchive stores the files of a run's session.
func (r *Records) KeepArchive(ctx context.Context, run *access.Run, a api.Archive, body io.Reader) error {
	target := &objects.Target{Key: archiveKey(run.Claims.Workspace, a.ID), SHA256: a.SHA256, Name: "the session's files"}
	return r.keep(ctx, run, target, a.Size, body)
}

// CopyArchive writes what KeepArchive has stored to w, after telling begin its size.
func (r *Records) CopyArchive(ctx context.Context, ws grant.Workspace, id string, begin func(size int64), w io.Writer) error {
	return r.copy(ctx, ws.Bucket, archiveKey(ws, id), begin, w)
}

// DeleteArchive deletes an archive, if it is there.
func (r *Records) DeleteArchive(ctx context.Context, ws grant.Workspace, id string) error {
	return objects.Ignore(r.objects.Delete(ctx, ws.Bucket, storage.Object{Key: archiveKey(ws, id)}), storage.ErrNotFound)
}
