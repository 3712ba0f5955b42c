// Package paths takes apart workspace paths and keys. Unlike the standard package path it cleans nothing, and the root
// is "".
package paths

import (
	"iter"
	"strings"
)

// Parent returns the directory that holds p. The root holds itself.
func Parent(p string) string { return p[:max(0, strings.LastIndexByte(p, '/'))] }

// Ancestors yields what comes before each slash in p, longest first.
func Ancestors(p string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := Parent(p); dir != "" && yield(dir); {
			dir = Parent(dir)
		}
	}
}

// Prefix returns what the paths below dir start with.
func Prefix(dir string) string {
	if dir == "" {
		return ""
	}
	return dir + "/"
}
