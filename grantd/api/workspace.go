package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A call to the workspace API says on what authority it is made with one of these headers.
const (
	GrantHeader = "Grantfs-Grant" // a token whose audience the caller is
	RunHeader   = "Grantfs-Run"   // the id of a run that the caller started
)

// AnyVersion is the condition that always holds, whether or not the file exists.
const AnyVersion = "*"

// Workspace works on whole files, for a program that has no sandbox or mount.
type Workspace struct {
	c             *Client
	header, value string
}

// Workspace returns a client for what a token grants. The caller's calls with one grant are recorded as one run.
func (c *Client) Workspace(token string) *Workspace {
	return &Workspace{c: c, header: GrantHeader, value: token}
}

// Workspace returns a client whose calls are part of this run.
func (r *RunClient) Workspace() *Workspace { return &Workspace{c: r.c, header: RunHeader, value: r.id} }

func (w *Workspace) send(ctx context.Context, method, path string, header http.Header, body io.Reader, size int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, w.c.base+"/v1/workspace/"+path, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	req.Header.Set(w.header, w.value)
	req.ContentLength = size
	return w.c.do(req)
}

// List streams the entries of a directory and, if recursive, of all below it.
func (w *Workspace) List(ctx context.Context, dir string, recursive bool, each func(Entry) error) error {
	query := url.Values{"dir": {dir}, "recursive": {strconv.FormatBool(recursive)}}
	resp, err := w.send(ctx, http.MethodGet, "list?"+query.Encode(), nil, nil, 0)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}

// Search streams matches.
func (w *Workspace) Search(ctx context.Context, req SearchRequest, each func(Match) error) error {
	query := url.Values{
		"pattern": {req.Pattern}, "glob": {req.Glob},
		"ignore_case": {strconv.FormatBool(req.IgnoreCase)}, "limit": {strconv.Itoa(req.Limit)},
	}
	resp, err := w.send(ctx, http.MethodGet, "search?"+query.Encode(), nil, nil, 0)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}

// Content is an open file. The caller closes it.
type Content struct {
	io.ReadCloser
	Version string
}

// Open reads size bytes of a file from offset; a size of 0 reads to the end. A link's content is its target.
func (w *Workspace) Open(ctx context.Context, path string, offset, size int64) (*Content, error) {
	header := http.Header{}
	if size > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
	} else if offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	return w.open(ctx, "files/"+url.PathEscape(path), header)
}

func (w *Workspace) open(ctx context.Context, path string, header http.Header) (*Content, error) {
	resp, err := w.send(ctx, http.MethodGet, path, header, nil, 0)
	if err != nil {
		return nil, err
	}
	return &Content{ReadCloser: resp.Body, Version: strings.Trim(resp.Header.Get("Etag"), `"`)}, nil
}

// Upload is the content of a file to write.
type Upload struct {
	Body io.Reader
	// Size is the length of Body, or -1 if that is not known.
	Size int64
	// Base is the version to replace, or AnyVersion. If it is empty the file must be new.
	Base      string
	MediaType string
}

// Written is the outcome of a write or a deletion.
type Written struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	Result
}

// Put writes a file. If its condition fails, nothing changes and the error is CodeConflict.
func (w *Workspace) Put(ctx context.Context, path string, up Upload) (Written, error) {
	return w.change(ctx, http.MethodPut, "files/"+url.PathEscape(path), up)
}

// Delete removes a file, if it is at that version or version is AnyVersion.
func (w *Workspace) Delete(ctx context.Context, path, version string) (Written, error) {
	return w.change(ctx, http.MethodDelete, "files/"+url.PathEscape(path), Upload{Base: version})
}

func (w *Workspace) change(ctx context.Context, method, path string, up Upload) (Written, error) {
	header := http.Header{}
	if up.Base != "" {
		header.Set("If-Match", up.Base)
	}
	if up.MediaType != "" {
		header.Set("Content-Type", up.MediaType)
	}
	var body io.Reader
	if up.Size != 0 {
		body = io.NopCloser(up.Body) // it stays the caller's to close
	}
	var written Written
	resp, err := w.send(ctx, method, path, header, body, up.Size)
	if err != nil {
		return written, err
	}
	return written, decodeReply(resp, &written)
}

// Artifact is a named output: a file in a grant's output area whose media type and digest grantd has recorded.
type Artifact struct {
	// Name is the file's path within the output area of the grant that wrote it.
	Name      string    `json:"name"`
	Path      string    `json:"path"`
	Version   string    `json:"version"`
	MediaType string    `json:"media_type"`
	SHA256    string    `json:"sha256"`
	Size      int64     `json:"size"`
	Run       string    `json:"run"`
	Created   time.Time `json:"created"`
}

// PutArtifact writes the artifact of that name, as Put does.
func (w *Workspace) PutArtifact(ctx context.Context, name string, up Upload) (Written, error) {
	return w.change(ctx, http.MethodPut, "artifacts/"+url.PathEscape(name), up)
}

// OpenArtifact reads the artifact of that name in the grant's own output area. Open reads any other by its path.
func (w *Workspace) OpenArtifact(ctx context.Context, name string) (*Content, error) {
	return w.open(ctx, "artifacts/"+url.PathEscape(name), nil)
}

// Artifacts lists, by path, the workspace's artifacts that the grant may read and that are still as they were written.
func (w *Workspace) Artifacts(ctx context.Context) ([]Artifact, error) {
	resp, err := w.send(ctx, http.MethodGet, "artifacts", nil, nil, 0)
	if err != nil {
		return nil, err
	}
	var artifacts []Artifact
	return artifacts, decodeReply(resp, &artifacts)
}
