package server

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

func (a *workspaceAPI) getFile(c *call, r *run) (err error) {
	var entry *api.Entry
	var head []byte
	if c.r.Method == http.MethodGet && c.ifMatch() == "" && c.r.Header.Get("Range") == "" {
		entry, head, err = a.view.Peek(c.ctx, r.gate, c.r.PathValue("path"))
	}
	if entry == nil && err == nil {
		entry, err = a.readable(c, r, c.r.PathValue("path"))
	}
	if err != nil {
		return err
	}
	return a.download(c, r, entry, head, http.Header{"Content-Type": {"application/octet-stream"}})
}

// readable is like existing, but also finds a file whose name is a directory's too. A plain GET serves such a file,
// since ruling it out would cost another store request for every file, so the other forms of GET must agree.
func (a *workspaceAPI) readable(c *call, r *run, path string) (*api.Entry, error) {
	entry, err := a.existing(c, r, path)
	if api.CodeOf(err) != api.CodeInvalid {
		return entry, err
	}
	file, _, peekErr := a.view.Peek(c.ctx, r.gate, path)
	if file == nil && peekErr == nil {
		return nil, err
	}
	return file, peekErr
}

// download replies with one version of a file, or the range of it that the request asks for. head is the first of
// those bytes, if they have been read.
func (a *workspaceAPI) download(c *call, r *run, entry *api.Entry, head []byte, header http.Header) error {
	if want := c.ifMatch(); want != "" && want != api.AnyVersion && want != entry.Version {
		return &statusError{http.StatusPreconditionFailed, api.Errorf(api.CodeConflict, "%q is no longer at that version", entry.Path)}
	}
	header.Set("Etag", `"`+entry.Version+`"`)
	header.Set("Last-Modified", time.Unix(0, entry.Mtime).UTC().Format(http.TimeFormat))
	header.Set("Accept-Ranges", "bytes")
	header.Set("Content-Security-Policy", "sandbox") // the bytes are an agent's, and must not run as a page of grantd's
	status, offset, end := http.StatusOK, int64(0), entry.Size
	if text := c.r.Header.Get("Range"); text != "" {
		var err error
		offset, end, err = parseRange(text, entry.Size)
		if err != nil {
			return err
		}
		status = http.StatusPartialContent
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, end-1, entry.Size))
	}
	header.Set("Content-Length", strconv.FormatInt(end-offset, 10))
	// The status waits for the first bytes, so that a failure to get them is an error reply.
	write := func(data []byte) error {
		if !c.begun {
			maps.Copy(c.w.Header(), header)
			c.begin(status)
		}
		_, err := c.Write(data)
		return err
	}
	if c.r.Method == http.MethodHead {
		return write(nil)
	}
	if len(head) > 0 {
		offset += int64(len(head))
		if err := write(head); err != nil || offset == end {
			return err
		}
	}
	err := a.view.Stream(c.ctx, r.gate, api.Source{Path: entry.Path, Version: entry.Version, Offset: offset}, end-offset, write)
	if err == nil && !c.begun { // the file is empty
		return write(nil)
	}
	return err
}

var rangePattern = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)

// parseRange returns the bytes, from start up to end, that a Range header selects of a file.
func parseRange(text string, size int64) (start, end int64, err error) {
	m := rangePattern.FindStringSubmatch(text)
	if m == nil || m[1]+m[2] == "" {
		return 0, 0, api.Errorf(api.CodeInvalid, "the Range %.80q is not one of bytes=FIRST-LAST, bytes=FIRST- and bytes=-COUNT", text)
	}
	// An absent number is 0, and the pattern rules out any other failure.
	first, _ := strconv.ParseInt(m[1], 10, 64)
	last, _ := strconv.ParseInt(m[2], 10, 64)
	switch {
	case m[1] == "":
		start, end = max(size-last, 0), size
	case m[2] == "":
		start, end = first, size
	default:
		start, end = first, min(last+1, size)
	}
	if start >= end {
		outside := api.Errorf(api.CodeInvalid, "the Range %s selects none of the file's %d bytes", text, size)
		return 0, 0, &statusError{http.StatusRequestedRangeNotSatisfiable, outside}
	}
	return start, end, nil
}

// ifMatch returns the version that the request is conditional on. The quotes of an ETag are optional.
func (c *call) ifMatch() string { return strings.Trim(c.r.Header.Get("If-Match"), `"`) }
