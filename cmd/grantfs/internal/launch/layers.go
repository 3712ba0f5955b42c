package launch

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// PlainLayer is the media type of an uncompressed OCI layer.
const PlainLayer = ocispec.MediaTypeImageLayer

// Prepare changes a container's root file system before it starts, by calling apply for each OCI layer. A layer whose
// write fails is not applied.
type Prepare func(apply func(mediaType string, write func(io.Writer) error) error) error

// prepare has containerd unpack layers into the container's own snapshot, with the same precautions as for any image:
// links resolve within the root, and nothing is run. They lie in the upper directory, and so are captured again.
func (c *Client) prepare(ctx context.Context, box Sandbox) error {
	ctx, release, err := c.containerd.WithLease(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = release(ctx) }() // it expires by itself
	mounts, err := c.containerd.SnapshotService(snapshotter).Mounts(ctx, box.ID)
	if err != nil {
		return err
	}
	return box.Prepare(func(mediaType string, write func(io.Writer) error) error {
		layer, err := c.ingest(ctx, box.ID, write)
		if err != nil {
			return err
		}
		layer.MediaType = mediaType
		if _, err := c.containerd.DiffService().Apply(ctx, layer, mounts); err != nil {
			return fmt.Errorf("cannot unpack into the root file system: %w", err)
		}
		return nil
	})
}

// ingest stores a blob for as long as the lease in ctx lasts.
func (c *Client) ingest(ctx context.Context, ref string, write func(io.Writer) error) (ocispec.Descriptor, error) {
	w, err := content.OpenWriter(ctx, c.containerd.ContentStore(), content.WithRef(ref))
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	defer w.Close()
	sum := digest.Canonical.Digester()
	buf := bufio.NewWriterSize(io.MultiWriter(w, sum.Hash()), 1<<20) // each write is a round trip
	if err := cmp.Or(write(buf), buf.Flush()); err != nil {
		return ocispec.Descriptor{}, err
	}
	status, err := w.Status()
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	blob := ocispec.Descriptor{Digest: sum.Digest(), Size: status.Offset}
	// Commit does not lease a blob that is there already, as after an earlier attempt, and the garbage collector could
	// remove it.
	lease, _ := leases.FromContext(ctx)
	err = c.containerd.LeasesService().AddResource(ctx, leases.Lease{ID: lease}, leases.Resource{ID: blob.Digest.String(), Type: "content"})
	if err != nil {
		return blob, err
	}
	if err := w.Commit(ctx, blob.Size, blob.Digest); err != nil && !errdefs.IsAlreadyExists(err) {
		return blob, err
	}
	return blob, nil
}
