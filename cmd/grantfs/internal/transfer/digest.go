package transfer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
)

// maxBatchedDigest is the largest file that is fetched whole with others, to be compared.
const maxBatchedDigest = 256 << 10

// digestOf returns the digest of what write writes. That of an index covers only what is staged.
func digestOf(part gitdir.Part, size int64, write func(io.Writer) error) (string, error) {
	sum := sha256.New()
	var index bytes.Buffer
	var w io.Writer = sum
	if part == gitdir.Index && size <= maxCompared {
		w = io.MultiWriter(sum, &index)
	}
	if err := write(w); err != nil {
		return "", err
	}
	if part == gitdir.Index {
		if digest, ok := gitdir.IndexDigest(index.String()); ok {
			return digest, nil
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// sendLocal copies a file of a tree to w through buf. It fails with ErrChanged unless the file is as was describes it.
func sendLocal(tree *localtree.Tree, name string, was api.Entry, w io.Writer, buf []byte) error {
	f, err := tree.Open(name)
	if err != nil {
		return err
	}
	content := Content{file: f, was: was}
	defer content.Close()
	return content.send(w, buf)
}

// localDigest returns "" for a file that cannot be read as was describes it, which then counts as changed.
func localDigest(tree *localtree.Tree, p *reconcile.Pair, was api.Entry) string {
	digest, _ := digestOf(p.Part, was.Size, func(w io.Writer) error {
		return sendLocal(tree, p.Path, was, w, make([]byte, min(was.Size, 64<<10)))
	})
	return digest
}

// readDigests reads the files about which the plan has doubts.
func (c *pairing) readDigests(ctx context.Context) error {
	var local, small, large []*reconcile.Pair
	for _, p := range c.plan.Pairs {
		here, there := c.plan.Doubts(p)
		// An index is read now because git may refresh it at any time.
		if here || p.Part == gitdir.Index && p.Local.IsFile() && !p.LocalIsRecorded() {
			local = append(local, p)
		}
		if there && p.Remote.Entry.Size <= maxBatchedDigest {
			small = append(small, p)
		} else if there {
			large = append(large, p)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for batch := range slices.Chunk(small, diff.FilesPerCall) {
		group.Go(func() error { return c.digestRemoteBatch(ctx, batch) })
	}
	for batch := range slices.Chunk(local, diff.FilesPerCall) {
		group.Go(func() error {
			for i := 0; i < len(batch) && ctx.Err() == nil; i++ {
				batch[i].Local.Digest = localDigest(c.local, batch[i], *batch[i].Local.Entry)
			}
			return context.Cause(ctx)
		})
	}
	group.Go(func() (err error) {
		for _, p := range large {
			e := *p.Remote.Entry
			p.Remote.Digest, err = digestOf(p.Part, e.Size, func(w io.Writer) error { return c.session.Copy(ctx, w, e, 0, -1) })
			if err != nil && api.CodeOf(err) != api.CodeStale {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (c *pairing) digestRemoteBatch(ctx context.Context, batch []*reconcile.Pair) error {
	entries := make([]*api.Entry, len(batch))
	for i, p := range batch {
		entries[i] = p.Remote.Entry
	}
	contents, gone, err := diff.ReadWhole(ctx, c.session, entries)
	for i, p := range batch {
		if err == nil && !gone[i] {
			p.Remote.Digest, err = digestOf(p.Part, p.Remote.Entry.Size, func(w io.Writer) error {
				_, err := w.Write(contents[i])
				return err
			})
		}
	}
	return err
}
