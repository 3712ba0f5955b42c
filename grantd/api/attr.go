package api

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// FileOwner is UID:GID as a sandbox numbers them. A file without one belongs to whichever user a run starts as.
type FileOwner string

// NewFileOwner returns the FileOwner with those ids.
func NewFileOwner(uid, gid uint32) FileOwner { return FileOwner(fmt.Sprint(uid, ":", gid)) }

// IDs reports false unless o is what NewFileOwner returns.
func (o FileOwner) IDs() (uid, gid uint32, ok bool) {
	if o == "" {
		return 0, 0, false
	}
	_, err := fmt.Sscanf(string(o), "%d:%d", &uid, &gid)
	return uid, gid, err == nil && NewFileOwner(uid, gid) == o
}

// These keep a file's extended attributes within half of the 2 KB that S3 allows an object's metadata.
const (
	MaxXattrs     = 16
	MaxXattrBytes = 700
)

// XattrPrefix begins the names of the extended attributes that a workspace keeps.
const XattrPrefix = "user."

// ErrXattrsTooLarge is the error of attributes that pass the limits.
var ErrXattrsTooLarge = fmt.Errorf("a file can have %d extended attributes, whose names and values take %d bytes", MaxXattrs, MaxXattrBytes)

// Xattrs are a file's extended attributes as NAME:VALUE pairs with commas between them. The names lack XattrPrefix, and
// both parts are in URL-safe base64 without padding.
type Xattrs string

// NewXattrs encodes values by their names, which lack XattrPrefix.
func NewXattrs(values map[string]string) (Xattrs, error) {
	var pairs []string
	var size int
	encode := base64.RawURLEncoding.EncodeToString
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name == "" || strings.Contains(name, "\x00") {
			return "", errors.New("an extended attribute's name is empty or has a NUL")
		}
		pairs, size = append(pairs, encode([]byte(name))+":"+encode([]byte(values[name]))), size+len(name)+len(values[name])
	}
	if len(pairs) > MaxXattrs || size > MaxXattrBytes {
		return "", ErrXattrsTooLarge
	}
	return Xattrs(strings.Join(pairs, ",")), nil
}

// Values returns what NewXattrs was given. It leaves out pairs that are malformed.
func (x Xattrs) Values() map[string]string {
	values := map[string]string{}
	for pair := range strings.SplitSeq(string(x), ",") {
		before, after, found := strings.Cut(pair, ":")
		name, badName := base64.RawURLEncoding.DecodeString(before)
		value, badValue := base64.RawURLEncoding.DecodeString(after)
		if found && badName == nil && badValue == nil {
			values[string(name)] = string(value)
		}
	}
	return values
}

// Valid reports whether x is what NewXattrs returns.
func (x Xattrs) Valid() bool {
	if x == "" {
		return true
	}
	again, err := NewXattrs(x.Values())
	return err == nil && again == x
}
