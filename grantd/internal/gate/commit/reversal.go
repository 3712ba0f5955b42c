package commit

import (
	"cmp"
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Reversal is the taking back of one effect, by an undo or a rollback.
type Reversal struct {
	*ledger.Effect
	// Now is what the workspace has in the effect's slot.
	Now     *index.Record
	Outcome api.UndoOutcome
	// source is the object that has the bytes and the header to restore.
	source storage.Object
	// restored is the version that Now puts back, if FindRestored has found one.
	restored string
}

// Due returns the reversals that take a change.
func Due(reversals []*Reversal) []*Reversal {
	return where(reversals, func(r *Reversal) bool { return r.Outcome == api.UndoRestored || r.Outcome == api.UndoRemoved })
}

// IsNow reports whether the workspace has that side of the effect. A later chmod or touch is a change too. The digest, or
// else FindRestored, recognises a file that the undo of a later run has put back under a new version.
func (r *Reversal) IsNow(side *api.Entry, sha256 string) bool {
	if side == nil || r.Now == nil {
		return side == nil && r.Now == nil
	}
	sameBytes := r.IsDir() || r.Now.Version == side.Version || r.restored != "" && r.restored == side.Version ||
		sha256 != "" && r.Now.SHA256 == sha256
	return sameBytes && r.Now.Same(side.Attr)
}

// FindRestored asks which versions the present files put back, where only that can tell: a large file that was changed in
// part has no digest.
func (c *Committer) FindRestored(ctx context.Context, ws grant.Workspace, reversals []*Reversal) error {
	unsure := where(reversals, func(r *Reversal) bool {
		r.restored = ""
		mayBe := func(side *api.Entry, sha256 string) bool {
			return side != nil && side.Size == r.Now.Size && r.Now.Same(side.Attr) && !r.IsNow(side, sha256)
		}
		return r.Now != nil && !r.IsDir() && (mayBe(r.After, r.SHA256) || mayBe(r.Before, r.BeforeSHA256)) && !r.IsNow(r.After, r.SHA256)
	})
	return objects.Parallel(ctx, unsure, func(ctx context.Context, r *Reversal) error {
		o, err := c.Objects.Head(ctx, ws.Bucket, ws.Key(r.Path))
		if o.ETag == r.Now.Version {
			r.restored = o.Metadata[metaRestores]
		}
		return objects.Ignore(err, storage.ErrNotFound)
	})
}

// FindSources finds the objects from which reversals restore files. Those that have none get the outcome api.UndoGone.
func (c *Committer) FindSources(ctx context.Context, ws grant.Workspace, reversals []*Reversal) error {
	restored := where(reversals, func(r *Reversal) bool { return r.Outcome == api.UndoRestored && !r.IsDir() })
	versions := make([]api.Source, len(restored))
	for i, r := range restored {
		versions[i] = api.Source{Path: r.Path, Version: r.Before.Version}
	}
	copies, err := c.History.Describe(ctx, ws, "", versions)
	if err != nil {
		return err
	}
	return objects.Parallel(ctx, restored, func(ctx context.Context, r *Reversal) (err error) {
		r.source = copies[api.Source{Path: r.Path, Version: r.Before.Version}].Object
		// The version is still in the workspace if only its attributes have changed, or only a fork has replaced it.
		if r.source.Key == "" || r.Now != nil && r.Now.Version == r.Before.Version {
			var live storage.Object
			live, err = c.Objects.Head(ctx, ws.Bucket, ws.Key(r.Path))
			if live.ETag == r.Before.Version {
				r.source = live
			}
		}
		if r.source.Key == "" && r.Before.Target == "" {
			r.Outcome = api.UndoGone
		}
		return objects.Ignore(err, storage.ErrNotFound)
	})
}

// Reversing returns the changes that carry out reversals.
func Reversing(reversals []*Reversal) []Change {
	changes := make([]Change, len(reversals))
	for i, r := range reversals {
		changes[i] = Change{Change: r.change(), Restores: r.source, Replaces: r.Now, StoredSHA256: r.BeforeSHA256}
		changes[i].Restores.ContentType = cmp.Or(r.BeforeType, r.source.ContentType)
	}
	return changes
}

func (r *Reversal) change() api.Change {
	c := api.Change{Op: api.OpDelete, Path: r.Path}
	if r.Now != nil {
		c.Base = r.Now.Version
	}
	switch before := r.Before; {
	case before == nil && r.IsDir():
		c.Op = api.OpRmdir
	case before == nil:
	case r.IsDir():
		c.Op, c.Attr, c.Empty = api.OpMkdir, before.Attr, before.Version != ""
		if r.Now != nil && r.Now.Mode != 0 && !r.IsNow(r.After, "") { // entries have come or gone since, so its times stay
			c.Attr.Mtime, c.Attr.Ctime = r.Now.Mtime, r.Now.Ctime
		}
	default:
		c = PutStored(*before, c.Base)
	}
	return c
}
