package objects

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A copy in the reserved area has its original's encryption. The original's other properties are only noted in the copy's
// metadata: an ACL or a tag could make the copy public, and a storage class or a tag could have it archived or expired.
// Where tags are the only property that a bucket offers, a copy may carry them itself, which saves asking for them.
const (
	// metaProperties names that note, which is JSON.
	metaProperties = "grantfs-properties"
	// maxMetadata is S3's limit on the names and values of an object's metadata. Some stores count metadataPrefix too.
	maxMetadata    = 2 << 10
	metadataPrefix = "x-amz-meta-"
)

// HasNote reports whether a copy's metadata notes its original's properties.
func HasNote(o storage.Object) bool { return o.Metadata[metaProperties] != "" }

// IsPlain reports whether an object is known to have no property that a bare copy would lack.
func IsPlain(o storage.Object) bool {
	return o.Inspected && o.Own == storage.Properties{} && !HasNote(o)
}

// NoteMatches reports whether a copy has the properties of its original, as far as those are known.
func NoteMatches(copied, original storage.Object) bool {
	note := ""
	if !IsPlain(original) {
		note = WithNote(original.Header, original.Own).Metadata[metaProperties]
	}
	return !original.Inspected || copied.Metadata[metaProperties] == note
}

// WithNote returns h for a copy whose original has the properties p. Tags that do not fit in the note go on the copy
// itself, and an ACL that does not fit is left out.
func WithNote(h storage.Header, p storage.Properties) storage.Header {
	metadata := map[string]string{}
	maps.Copy(metadata, h.Metadata)
	delete(metadata, metaProperties)
	room := maxMetadata - len(metadataPrefix+metaProperties)
	for name, value := range metadata {
		room -= len(metadataPrefix + name + value)
	}
	h.Metadata = metadata
	h.Own = storage.Properties{Encryption: p.Encryption}
	if len(noteOf(p)) > room {
		h.Own.Tags = p.Tags
		p.Tags = ""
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

// Inspect returns o with its properties or, for a copy in the reserved area, those of its original.
func (t *Transfer) Inspect(ctx context.Context, o storage.Object) (storage.Object, error) {
	ws, features := t.Workspace, t.Enforced.Features
	if !strings.HasPrefix(o.Key, ws.Key(grant.Reserved+"/")) {
		return t.client.Inspect(ctx, ws.Bucket, o, features)
	}
	features.Owner = "" // the copy's own ACL is of no interest
	o, err := t.client.Inspect(ctx, ws.Bucket, o, features)
	o.Own.StorageClass = ""
	_ = json.Unmarshal([]byte(o.Metadata[metaProperties]), &o.Own) // most copies have no note
	return o, err
}
