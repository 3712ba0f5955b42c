package server

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
)

func (a *workspaceAPI) putFile(c *call, r *run) error {
	written, err := a.upload(c, r, c.r.PathValue("path"))
	if err != nil {
		return err
	}
	return c.replyWritten(written)
}

// upload writes the request's body to a path. With no If-Match, the file must be new.
func (a *workspaceAPI) upload(c *call, r *run, path string) (*api.Written, error) {
	mediaType, err := c.mediaType()
	if err != nil {
		return nil, err
	}
	if err := a.checkWritable(c, r, path); err != nil {
		return nil, err
	}
	// Creating a file needs no look-up first, since the commit detects an existing one. That does not apply if the cut
	// will be held, or if the body must first be spooled.
	skipLookUp := c.ifMatch() == "" && c.r.ContentLength >= 0 && r.gate.SeesBucket() && r.claims.Mode == grant.Direct && r.record.Holding == ""
	var old *api.Entry
	if !skipLookUp {
		old, err = a.lookUp(c, r, path)
		if err != nil {
			return nil, err
		}
	}
	change := api.Change{
		Op: api.OpPut, Path: path, ContentType: mediaType,
		Attr: api.Attr{Mode: api.TypeFile | 0o644, Mtime: time.Now().UnixNano()},
	}
	if old != nil && old.Type() == api.TypeFile {
		change.Attr.Mode, change.Attr.Owner, change.Attr.Xattrs = old.Mode, old.Owner, old.Xattrs
	}
	change.Base, err = c.base(path, old)
	if err != nil {
		return nil, err
	}
	body, size, err := fileContent(c, r)
	if err != nil {
		return nil, err
	}
	if size > 0 {
		change.Content = []api.Piece{{Size: size}}
	}
	written, err := a.change(c, r, change, body)
	if skipLookUp && api.CodeOf(err) == api.CodeConflict { // name the existing file, if the grant shows it
		old, cause := a.lookUp(c, r, path)
		if cause == nil {
			_, cause = c.base(path, old)
		}
		err = cmp.Or(cause, err)
	}
	return written, err
}

// checkWritable refuses a write before its bytes are taken in. The gate checks it again.
func (a *workspaceAPI) checkWritable(c *call, r *run, path string) error {
	if err := checkPath(r, path); err != nil {
		return err
	}
	return a.access.Allow(c.ctx, r.gate, []access.Request{{Action: grant.Write, Path: path}})
}

// base returns the version that a change is conditional on, if the request's If-Match agrees with what is there.
func (c *call) base(path string, old *api.Entry) (string, error) {
	var version string
	if old != nil {
		version = old.Version
	}
	if none := c.r.Header.Get("If-None-Match"); none != "" && (none != "*" || c.ifMatch() != "") {
		return "", api.Errorf(api.CodeInvalid, "a write takes either If-Match or If-None-Match: *")
	}
	switch want := c.ifMatch(); want {
	case version, api.AnyVersion:
		return version, nil
	case "":
		return "", &statusError{http.StatusPreconditionFailed, api.WithHint(api.Errorf(api.CodeConflict, "%q already exists", path),
			"send its version as If-Match, or If-Match: * to replace whatever is there")}
	}
	return "", &statusError{http.StatusPreconditionFailed, api.WithHint(api.Errorf(api.CodeConflict, "%q is no longer at that version", path),
		"read it again, and send the new version as If-Match")}
}

// mediaType returns the request's Content-Type, or "" for the gate to choose one.
func (c *call) mediaType() (string, error) {
	text := c.r.Header.Get("Content-Type")
	if text == "" || text == "application/x-www-form-urlencoded" { // which curl sends unasked
		return "", nil
	}
	const maxLength = 255
	name, parameters, err := mime.ParseMediaType(text)
	if err != nil || len(text) > maxLength {
		return "", api.Errorf(api.CodeInvalid, "the Content-Type %.80q is not a media type", text)
	}
	return mime.FormatMediaType(name, parameters), nil
}

// fileContent returns the request's body and its size.
func fileContent(c *call, r *run) (body io.Reader, size int64, err error) {
	limit := min(r.claims.Disk, api.MaxFileSize)
	tooLarge := &statusError{http.StatusRequestEntityTooLarge, api.WithHint(
		api.Errorf(api.CodeInvalid, "the file is over the grant's limit of %s", grant.Size(limit)), "mint with a larger --disk")}
	switch size = c.r.ContentLength; {
	case size > limit:
	case size < 0: // a cut states sizes
		body, size, err = c.client.Receive(io.LimitReader(c, limit+1))
	// A small file waits in shared memory for others, and a run's held writes take turns.
	case size <= commit.MaxBatched, r.claims.Mode != grant.Direct:
		body, err = c.receive(c)
	default:
		body, err = c.content(c, size)
	}
	if size > limit {
		err = tooLarge
	}
	return body, size, err
}

func (a *workspaceAPI) deleteFile(c *call, r *run) error {
	old, err := a.existing(c, r, c.r.PathValue("path"))
	if err != nil {
		return err
	}
	if c.ifMatch() != "" {
		if _, err := c.base(old.Path, old); err != nil {
			return err
		}
	}
	written, err := a.change(c, r, api.Change{Op: api.OpDelete, Path: old.Path, Base: old.Version}, http.NoBody)
	if err != nil {
		return err
	}
	return c.replyWritten(written)
}

// change commits one change.
func (a *workspaceAPI) change(c *call, r *run, change api.Change, body io.Reader) (*api.Written, error) {
	result, err := a.commits.Write(c.ctx, r.gate, change, body)
	if api.CodeOf(err) == api.CodeConflict {
		return nil, &statusError{http.StatusPreconditionFailed, err}
	}
	if err != nil {
		return nil, err
	}
	return &api.Written{Path: change.Path, Size: change.Size(), Result: result}, nil
}

func (c *call) replyWritten(w *api.Written) error {
	if w.Version != "" {
		c.w.Header().Set("Etag", `"`+w.Version+`"`)
	}
	if w.Outcome != api.Published {
		return c.replyWith(http.StatusAccepted, w)
	}
	return c.reply(w)
}
