package gate

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A copy in the reserved area has its original's encryption. The original's other properties are only noted on it: an ACL
// or a tag could make it public, and a storage class or a tag could have it archived or expired. Where tags
// are all that a bucket offers, a copy may carry them itself, which saves asking for them.
const (
	// metaProperties is that note, as JSON.
	metaProperties = "grantfs-properties"
	// maxMetadata is S3's limit on the names and values of an object's metadata.
	maxMetadata = 2 << 10
)

// isPlain reports whether an inspected object's copy needs nothing that a bare copy lacks.
func isPlain(o storage.Object) bool {
	return o.Inspected && o.Own == storage.Properties{} && o.Metadata[metaProperties] == ""
}

// standsFor reports whether a copy in history has the properties of its original, as far as those are known.
func standsFor(kept, original storage.Object) bool {
	note := ""
	if !isPlain(original) {
		note = noting(original.Header, original.Own).Metadata[metaProperties]
	}
	return !original.Inspected || kept.Metadata[metaProperties] == note
}

// noting returns h for a copy whose original has the properties p. Tags that do not fit in the note go on the copy itself,
// and an ACL that does not fit is left out.
func noting(h storage.Header, p storage.Properties) storage.Header {
	metadata, room := map[string]string{}, maxMetadata-len(metadataPrefix+metaProperties)
	maps.Copy(metadata, h.Metadata)
	delete(metadata, metaProperties)
	for name, value := range metadata {
		room -= len(metadataPrefix + name + value)
	}
	h.Metadata, h.Own = metadata, storage.Properties{Encryption: p.Encryption}
	if len(noteOf(p)) > room {
		h.Own.Tags, p.Tags = p.Tags, ""
	}
	if len(noteOf(p)) > room {
		p.ACL = storage.ACL{}
	}
	if len(noteOf(p)) <= room {
		metadata[metaProperties] = noteOf(p)
	}
	return h
}

func noteOf(p storage.Properties) string {
	note, _ := json.Marshal(p) // strings always encode
	return string(note)
}

// metadataPrefix counts towards the limit on some stores.
const metadataPrefix = "x-amz-meta-"

// inspect returns o with its properties or, for a copy in the reserved area, those of its original.
func (t *transfer) inspect(ctx context.Context, ws grant.Workspace, o storage.Object) (storage.Object, error) {
	features := t.enforced.Features
	if !strings.HasPrefix(o.Key, ws.Key(grant.Reserved+"/")) {
		return t.g.store.Inspect(ctx, ws.Bucket, o, features)
	}
	features.Owner = ""
	o, err := t.g.store.Inspect(ctx, ws.Bucket, o, features)
	o.Own.StorageClass = ""
	_ = json.Unmarshal([]byte(o.Metadata[metaProperties]), &o.Own) // most copies have no note
	return o, err
}
