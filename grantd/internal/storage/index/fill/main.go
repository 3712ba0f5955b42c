// Command fill writes the attribute index of a bucket whose objects exist already. The benchmarks use it to get a
// workspace of a million files without publishing each.
//
//	AWS_ENDPOINT_URL=… fill BUCKET
//
// Each line of its input is a path and an ETag. Every file gets the mode 0755, and all go in one segment.
package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

func main() {
	endpoint := os.Getenv("AWS_ENDPOINT_URL")
	if len(os.Args) != 2 || endpoint == "" {
		log.Fatal("usage: AWS_ENDPOINT_URL=… fill BUCKET")
	}
	if err := fill(context.Background(), endpoint, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func fill(ctx context.Context, endpoint, bucket string) error {
	store, err := storage.Open(ctx, storage.Options{Endpoint: endpoint})
	if err != nil {
		return err
	}
	ix := index.New(store, nil)
	defer ix.Close()
	cut, err := ix.Begin(ctx, grant.Workspace{Bucket: bucket}, api.NewID(), nil)
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(os.Stdin)
	for ino := uint64(1); lines.Scan(); ino++ {
		path, etag, _ := strings.Cut(lines.Text(), " ")
		now := time.Now().UnixNano()
		digest := sha256.Sum256([]byte(path)) // only packs are checked against it, and it makes the record as large as a real one
		cut.Add(index.Record{
			Path: path, Version: etag, SHA256: hex.EncodeToString(digest[:]),
			Attr: api.Attr{Mode: api.TypeFile | 0o755, Mtime: now, Ctime: now, Ino: ino},
		}, nil)
	}
	return errors.Join(lines.Err(), cut.Finish(ctx))
}
