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
	permMask  = 0o7777
	maxTarget = 4095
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
	return m
}

// AttrOf returns the attributes of a file or link from its metadata. What is absent or makes no sense is as for an
// unknown object: a 0644 file with the store's time.
func AttrOf(o storage.Object) api.Attr {
	attr := api.Attr{Mode: api.TypeFile | 0o644, Mtime: o.Modified.UnixNano()}
	if o.Metadata == nil {
		return attr
	}
	if mode, err := strconv.ParseUint(o.Metadata["mode"], 10, 16); err == nil {
		if kind := mode &^ permMask; kind == api.TypeFile || kind == api.TypeSymlink && 0 < o.Size && o.Size <= maxTarget {
			attr.Mode = uint32(mode)
		}
	}
	if mtime, ok := parseTime(o.Metadata["mtime"]); ok {
		attr.Mtime = mtime
	}
	attr.Ctime, _ = parseTime(o.Metadata["ctime"])
	if ino, err := strconv.ParseUint(o.Metadata["grantfs-ino"], 10, 64); err == nil {
		attr.Ino = ino
	}
	return attr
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
