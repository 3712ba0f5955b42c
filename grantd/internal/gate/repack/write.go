package repack

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// minFiles is the fewest that are worth a write. Fewer are fetched side by side in one round trip.
	minFiles = 64
	// A workspace gets no more packs while it has maxFiles or maxBytes in them.
	maxFiles, maxBytes = 100_000, 1 << 30
)

var errFull = errors.New("the workspace has as many packs as it may")

// write packs files in the order of their paths, so that those which a scan reads together are adjacent.
func (p *Packer) write(ctx context.Context, ws grant.Workspace, files map[api.Source]span, content io.ReaderAt) error {
	if len(files) < minFiles {
		return nil
	}
	store, err := p.objects.Conditions(ctx, ws)
	if err != nil {
		return err
	}
	// A pack has the bucket's default encryption, which must not stand in for a file's own.
	sources := slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(src api.Source) bool {
		return !p.objects.HasDefaultEncryption(ws.Bucket, storage.Object{Key: ws.Key(src.Path), ETag: src.Version}, store.Features)
	})
	slices.SortFunc(sources, func(a, b api.Source) int { return cmp.Compare(a.Path, b.Path) })
	buf := make([]byte, index.PackSize)
	for len(sources) > 0 {
		size := 0
		var places []ledger.Packed
		for name := api.NewID(); len(sources) > 0 && size+files[sources[0]].size <= len(buf); sources = sources[1:] {
			src := sources[0]
			data := buf[size:][:files[src].size]
			if _, err := content.ReadAt(data, files[src].offset); err != nil {
				return err
			}
			sum := sha256.Sum256(data)
			places = append(places, ledger.Packed{
				Name: objects.VersionName(src.Path, src.Version), Pack: name,
				Offset: int64(size), Size: int64(len(data)), SHA256: hex.EncodeToString(sum[:]),
			})
			size += len(data)
		}
		if err := p.put(ctx, ws, buf[:size], places); err != nil {
			return err
		}
	}
	return nil
}

func (p *Packer) put(ctx context.Context, ws grant.Workspace, data []byte, places []ledger.Packed) error {
	totals, err := p.ledger.PackTotals(ctx, ws)
	if err != nil {
		return err
	}
	if totals.Files >= maxFiles || totals.Size >= maxBytes {
		return errFull
	}
	key := index.Location{Name: places[0].Pack}.Key(ws)
	if _, err := p.objects.Put(ctx, ws.Bucket, key, data, storage.Header{}, storage.Condition{}); err != nil {
		return err
	}
	return p.ledger.SavePack(ctx, ws, places)
}
