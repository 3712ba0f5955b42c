package grant

import (
	"path"
	"regexp"
	"strings"
)

// Local reports whether what a run puts at a path stays on its node. That is so in scratch paths, even under a name that
// is denied, and for the temporary names beside a write prefix. Local gives no right over what the bucket has there.
func (r *Rules) Local(p string) bool {
	m, d := r.match(p)
	switch write := r.write(m); {
	case d.Allowed && write.Allowed:
		return m.Has(scratch)
	case !d.Allowed && d.Rule.Kind != DenyPattern || m.Has(protectedParent):
		return false
	case write.Allowed:
		return m.Has(scratch)
	default:
		return d.Allowed && write.Rule.Kind == NotWritable && len(r.Saves(p)) > 0
	}
}

var (
	// anonymousTemp matches the temporary names of sed, Python and mktemp, GLib, and vim's test of a directory.
	anonymousTemp = regexp.MustCompile(`^(sed[A-Za-z0-9]{6}|\.?tmp\.?\w{6,}|\.goutputstream-\w{6}|4913)$`)
	// tempAffixes matches what editors put around a file's own name, with a slash in its place. BusyBox's sed adds
	// six characters.
	tempAffixes = regexp.MustCompile(`^[.#~]*/([.#~_].*|[A-Za-z0-9]{6})?$`)
)

// Saves returns the write prefixes that a program may be saving through a temporary file at p.
func (r *Rules) Saves(p string) (prefixes []string) {
	dir, name := path.Split(p)
	for _, root := range r.roots {
		rootDir, file := path.Split(root)
		if rootDir == dir && root != r.outputs && root != p &&
			(anonymousTemp.MatchString(name) || tempAffixes.MatchString(strings.Replace(name, file, "/", 1))) {
			prefixes = append(prefixes, root)
		}
	}
	return prefixes
}
