package objects

import (
	"context"
	"path"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// DirectoryType is the media type of a directory's marker.
const DirectoryType = "application/x-directory"

// BareMarkers returns, by key, those of the listed objects that mark a directory although their keys lack the final
// slash, as early versions of s3fs wrote them. That takes a request for each empty object, so a name with an extension
// is taken for a file's.
func (c *Client) BareMarkers(ctx context.Context, bucket string, listed []storage.Object) (map[string]storage.Object, error) {
	var candidates []storage.Object
	for _, o := range listed {
		if o.Size == 0 && !strings.HasSuffix(o.Key, "/") && !strings.Contains(path.Base(o.Key)[1:], ".") {
			candidates = append(candidates, o)
		}
	}
	var mu sync.Mutex
	markers := map[string]storage.Object{}
	err := Parallel(ctx, candidates, func(ctx context.Context, o storage.Object) error {
		o, err := c.Head(ctx, bucket, o.Key)
		if storage.Gone(err) || storage.Refused(err) {
			return nil
		}
		if err == nil && o.Size == 0 && strings.HasPrefix(o.ContentType, DirectoryType) {
			mu.Lock()
			defer mu.Unlock()
			markers[o.Key] = o
		}
		return err
	})
	return markers, err
}
