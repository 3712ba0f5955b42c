package autorun

import (
	"crypto/sha1" //nolint:gosec // only its size
	"crypto/sha256"
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The layout of an index, from git's gitformat-index(5).
const (
	indexHeader  = 12
	entryStat    = 40
	extendedFlag = 0x4000
	nameMask     = 0xfff
	// endOfEntries is the size, without its hash, of the extension by which git may read entries at other offsets.
	endOfEntries = 12
)

var usesSHA256 = regexp.MustCompile(`(?im)^\s*objectformat\s*=\s*sha256`)

// checkIndex keeps out an index with an entry such as .git/hooks/pre-commit. git checks a path only when it adds one, and
// `git restore .` would write that file.
func (g *Guard) checkIndex(name, content string) string {
	hashSize := sha1.Size
	if g.sha256[fold(path.Dir(name))] {
		hashSize = sha256.Size
	}
	paths, ok := indexPaths(content, hashSize)
	if !ok {
		return "it is not a plain index of git's, and could have git write outside the work tree"
	}
	for _, p := range paths {
		if slices.ContainsFunc(strings.Split(fold(p), "/"), func(s string) bool { return s == "" || s == ".." || s == dotGit }) {
			return "it would have git write outside the work tree"
		}
	}
	return ""
}

// indexPaths returns the paths in an index that is whole by itself: not split, and not sparse.
func indexPaths(index string, hashSize int) (paths []string, ok bool) {
	if len(index) < indexHeader+hashSize || index[:7] != "DIRC\x00\x00\x00" || index[7] < 2 || index[7] > 4 {
		return nil, false
	}
	compressed, rest := index[7] == 4, index[indexHeader:len(index)-hashSize]
	var name string
	for range binary.BigEndian.Uint32([]byte(index[8:12])) {
		name, rest, ok = indexEntry(rest, name, hashSize, compressed)
		if !ok {
			return nil, false
		}
		paths = append(paths, name)
	}
	if at := len(index) - 2*hashSize - endOfEntries; at >= 0 && strings.HasPrefix(index[at:], "EOIE") {
		return nil, false
	}
	for len(rest) >= 8 {
		size := int(binary.BigEndian.Uint32([]byte(rest[4:8])))
		if !slices.Contains([]string{"TREE", "REUC", "UNTR", "FSMN"}, rest[:4]) || size > len(rest)-8 {
			return nil, false
		}
		rest = rest[8+size:]
	}
	return paths, rest == ""
}

// indexEntry reads the entry at the start of text. A compressed name is a change to the previous one.
func indexEntry(text, previous string, hashSize int, compressed bool) (name, rest string, ok bool) {
	at := entryStat + hashSize + 2
	if len(text) < at+2 {
		return "", "", false
	}
	flags := int(binary.BigEndian.Uint16([]byte(text[at-2 : at])))
	if flags&extendedFlag != 0 {
		at += 2
	}
	kept := 0
	if compressed {
		dropped := -1
		for more := true; more; at++ {
			if at == len(text) || dropped > len(previous) {
				return "", "", false
			}
			dropped, more = (dropped+1)<<7|int(text[at]&0x7f), text[at] >= 0x80
		}
		kept = len(previous) - dropped
	}
	suffix, _, ended := strings.Cut(text[at:], "\x00")
	size := at + len(suffix) + 1
	if !compressed {
		size = (size + 7) &^ 7
	}
	if !ended || kept < 0 || size > len(text) || kept+len(suffix) != flags&nameMask {
		return "", "", false
	}
	return previous[:kept] + suffix, text[size:], true
}
