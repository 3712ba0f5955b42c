// Package derived knows the files that tools rewrite without being asked, and make again if they are lost.
package derived

import (
	"bytes"
	"encoding/binary"
	"path"
	"slices"
	"strings"
)

// cacheDirs have files that their tools check against the sources before each use.
var cacheDirs = []string{"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}

// IsCache reports whether any writer's version of the file at p serves as well as any other.
func IsCache(p string) bool {
	return slices.ContainsFunc(strings.Split(path.Dir(p), "/"), func(dir string) bool { return slices.Contains(cacheDirs, dir) })
}

// IsGitIndex reports whether p is the index of a repository, a submodule or a linked work tree.
func IsGitIndex(p string) bool {
	dir := "/" + path.Dir(p) + "/"
	return path.Base(p) == "index" &&
		(strings.HasSuffix(dir, "/.git/") || strings.Contains(dir, "/.git/modules/") || strings.Contains(dir, "/.git/worktrees/"))
}

// SameGitIndex reports whether two of git's indexes stage the same things, and so differ only in what git has cached
// about the work tree. It is false if either cannot be parsed.
func SameGitIndex(a, b []byte) bool {
	// An index does not say how long its repository's object ids are.
	return slices.ContainsFunc([]int{20, 32}, func(idSize int) bool {
		first, ok := staged(a, idSize)
		second, alsoOK := staged(b, idSize)
		return ok && alsoOK && bytes.Equal(first, second)
	})
}

// The layout of an index, from gitformat-index(5).
const (
	headerSize = 12
	modeOffset = 24
	statSize   = 40
	// extendedFlag says that an entry has two more bytes of flags.
	extendedFlag = 0x4000
)

// cachingExtensions are the trees, untracked files and offsets that git works out again.
var cachingExtensions = []string{"TREE", "UNTR", "FSMN", "EOIE", "IEOT"}

// staged returns an index without its caches.
func staged(index []byte, idSize int) (kept []byte, ok bool) {
	if len(index) < headerSize+idSize || string(index[:4]) != "DIRC" {
		return nil, false
	}
	version, entries := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	rest := index[headerSize : len(index)-idSize]
	for range entries {
		size := entrySize(rest, version, idSize)
		if size < 0 {
			return nil, false
		}
		kept = append(append(kept, rest[modeOffset:modeOffset+4]...), rest[statSize:size]...)
		rest = rest[size:]
	}
	for len(rest) >= 8 {
		size := 8 + int(binary.BigEndian.Uint32(rest[4:]))
		if size > len(rest) {
			return nil, false
		}
		if !slices.Contains(cachingExtensions, string(rest[:4])) {
			kept = append(kept, rest[:size]...)
		}
		rest = rest[size:]
	}
	return kept, len(rest) == 0 && version >= 2 && version <= 4
}

// entrySize returns the length of the entry with which data starts, or -1.
func entrySize(data []byte, version uint32, idSize int) int {
	name := statSize + idSize + 2
	if len(data) < name+2 {
		return -1
	}
	if binary.BigEndian.Uint16(data[name-2:])&extendedFlag != 0 {
		name += 2
	}
	if version == 4 { // a number in base 128 says how much of the name before to drop
		for name < len(data) && data[name] >= 0x80 {
			name++
		}
		name++
	}
	length := bytes.IndexByte(data[min(name, len(data)):], 0)
	size := name + length + 1
	if version != 4 {
		size = (size + 7) &^ 7
	}
	if length < 0 || size > len(data) {
		return -1
	}
	return size
}
