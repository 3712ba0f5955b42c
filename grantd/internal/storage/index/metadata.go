package index

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	permMask = 0o7777
	// maxTarget is the longest target that Linux allows a symbolic link.
	maxTarget = 4095
	// plainMode is the mode of a file without a record or metadata.
	plainMode = api.TypeFile | 0o644

	// WriteID is a metadata field that grantfs sets on every file that it writes.
	WriteID = "grantfs-write"
)

// Metadata returns the object metadata that stands for attr. Mode and times are written as s3fs writes them.
func Metadata(attr api.Attr) map[string]string {
	m := map[string]string{"mode": strconv.FormatUint(uint64(attr.Mode), 10), "mtime": formatTime(attr.Mtime)}
	if attr.Ctime != 0 {
		m["ctime"] = formatTime(attr.Ctime)
	}
	if attr.Ino != 0 {
		m["grantfs-ino"] = strconv.FormatUint(attr.Ino, 10)
	}
	if attr.Owner != "" {
		m["grantfs-owner"] = string(attr.Owner)
	}
	if attr.Xattrs != "" {
		m["grantfs-xattrs"] = string(attr.Xattrs)
	}
	return m
}

// AttrOf returns the attributes of a file, a link or a directory's marker from its metadata. A missing or invalid field
// gets the default, which is a 0644 file with the store's time.
func AttrOf(o storage.Object) api.Attr {
	attr := api.Attr{Mode: plainMode, Mtime: o.Modified.UnixNano()}
	if o.Metadata == nil {
		return attr
	}
	if mode, ok := modeOf(o); ok {
		attr.Mode = mode
	}
	if mtime, ok := parseTime(o.Metadata["mtime"]); ok {
		attr.Mtime = mtime
	}
	attr.Ctime, _ = parseTime(o.Metadata["ctime"])
	if ino, err := strconv.ParseUint(o.Metadata["grantfs-ino"], 10, 64); err == nil {
		attr.Ino = ino
	}
	if uid, gid, ok := api.FileOwner(o.Metadata["grantfs-owner"]).IDs(); ok {
		attr.Owner = api.NewFileOwner(uid, gid)
	}
	if xattrs := api.Xattrs(o.Metadata["grantfs-xattrs"]); xattrs.Valid() {
		attr.Xattrs = xattrs
	}
	return attr
}

// modeOf reads a mode in decimal, as grantfs and s3fs write it, or in octal, as rclone does. The type bits tell which:
// no text has a type that suits the object in both.
func modeOf(o storage.Object) (mode uint32, ok bool) {
	for _, base := range []int{10, 8} {
		n, err := strconv.ParseUint(o.Metadata["mode"], base, 16)
		switch kind := n &^ permMask; {
		case err != nil:
		case strings.HasSuffix(o.Key, "/"):
			ok = kind == api.TypeDir
		default:
			ok = kind == api.TypeFile || kind == api.TypeSymlink && 0 < o.Size && o.Size <= maxTarget
		}
		if ok {
			return uint32(n), true
		}
	}
	return 0, false
}

// formatTime writes the two fields of a timespec, whose fraction counts forwards even before 1970.
func formatTime(nanos int64) string {
	t := time.Unix(0, nanos)
	return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond())
}

func parseTime(text string) (nanos int64, ok bool) {
	whole, fraction, _ := strings.Cut(text, ".")
	sec, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return 0, false
	}
	nsec, err := strconv.ParseUint((fraction + "000000000")[:9], 10, 32)
	if err != nil {
		return 0, false
	}
	t := time.Unix(sec, int64(nsec))
	if !time.Unix(0, t.UnixNano()).Equal(t) { // out of range
		return 0, false
	}
	return t.UnixNano(), true
}
