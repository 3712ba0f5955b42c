package ledger

import (
	"crypto/sha256"
	"encoding/base32"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// shortHash stands for a name of a run whose log has moved. The chance that a search takes a run of a million files for one
// that has the name is about one in 10^8.
type shortHash [10]byte

func hashOf(parts ...string) (h shortHash) {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	copy(h[:], base32.StdEncoding.EncodeToString(sum[:]))
	return h
}

func versionHash(w grant.Workspace, path, version string) shortHash {
	return hashOf(w.Bucket, w.Key(path), version)
}

// hashSet is stored as its hashes, end to end.
type hashSet []shortHash

func (s hashSet) String() string {
	slices.SortFunc(s, func(a, b shortHash) int { return slices.Compare(a[:], b[:]) })
	var text strings.Builder
	for _, h := range slices.Compact(s) {
		text.Write(h[:])
	}
	return text.String()
}

// hashPattern returns what LIKE needs to find a name in a stored hashSet.
func hashPattern(kind, name string) string {
	h := hashOf(kind, name)
	return "%" + string(h[:]) + "%"
}

// logHashes is what searches need of a log.
type logHashes struct {
	names, versions hashSet
	// dir is that of the last path. Its hash and those above it are in names.
	dir string
}

func (l *logHashes) add(w grant.Workspace, e receipt.Event) {
	kind := searchableKinds[e.Kind]
	if kind == "" || e.Subject() == "" {
		return
	}
	l.names = append(l.names, hashOf(kind, e.Subject()))
	if e.IsWrite() {
		l.versions = append(l.versions, versionHash(w, e.Path, e.Version))
	}
	if dir := path.Dir(e.Path); e.Path != "" && dir != l.dir {
		for l.dir = dir; dir != path.Dir(dir); dir = path.Dir(dir) {
			l.names = append(l.names, hashOf(kind, dir))
		}
	}
}
