package gitdir

import (
	"crypto/sha1" //nolint:gosec // only its size
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// The layout of an index, from git's gitformat-index(5).
const (
	indexHeader  = 12
	entryMode    = 24
	entryStat    = 40
	extendedFlag = 0x4000
	nameMask     = 0xfff
	// endOfEntries is the size, without its hash, of the extension by which git may read entries at other offsets.
	endOfEntries = 12
)

// IndexEntry is a path in an index.
type IndexEntry struct {
	Path string
	// mode and staged are the entry's bytes apart from what git has cached of the file's status.
	mode, staged string
}

// IndexDigest returns a digest of what an index has staged, which stays the same when git only refreshes it. It reports
// false for what ReadIndex cannot read.
func IndexDigest(index string) (digest string, ok bool) {
	entries, ok := ReadIndex(index, sha1.Size)
	if !ok {
		entries, ok = ReadIndex(index, sha256.Size)
	}
	var staged []byte
	for _, e := range entries {
		staged = append(staged, e.mode+e.staged+e.Path+"\x00"...)
	}
	return fmt.Sprintf("index:%x", sha256.Sum256(staged)), ok
}

// ReadIndex returns the entries of an index that is whole by itself: not split, and not sparse.
func ReadIndex(index string, hashSize int) (entries []IndexEntry, ok bool) {
	if len(index) < indexHeader+hashSize || index[:7] != "DIRC\x00\x00\x00" || index[7] < 2 || index[7] > 4 {
		return nil, false
	}
	compressed, rest := index[7] == 4, index[indexHeader:len(index)-hashSize]
	var entry IndexEntry
	for range binary.BigEndian.Uint32([]byte(index[8:12])) {
		entry, rest, ok = indexEntry(rest, entry.Path, hashSize, compressed)
		if !ok {
			return nil, false
		}
		entries = append(entries, entry)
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
	return entries, rest == ""
}

// indexEntry reads the entry at the start of text. A compressed name is a change to the previous one.
func indexEntry(text, previous string, hashSize int, compressed bool) (entry IndexEntry, rest string, ok bool) {
	at := entryStat + hashSize + 2
	if len(text) < at+2 {
		return IndexEntry{}, "", false
	}
	flags := int(binary.BigEndian.Uint16([]byte(text[at-2 : at])))
	if flags&extendedFlag != 0 {
		at += 2
	}
	entry = IndexEntry{mode: text[entryMode : entryMode+4], staged: text[entryStat:at]}
	kept := 0
	if compressed {
		dropped := -1
		for more := true; more; at++ {
			if at == len(text) || dropped > len(previous) {
				return IndexEntry{}, "", false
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
		return IndexEntry{}, "", false
	}
	entry.Path = previous[:kept] + suffix
	return entry, text[size:], true
}
