package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ErrUnpublished marks work that was meant to reach the workspace and did not, or not all of it.
var ErrUnpublished = errors.New("not published")

// ErrChanged marks a local file that was written to while it was being sent. None of it is stored.
var ErrChanged = errors.New("it changed while it was being read")

// Condition is what a path must hold for a write to go ahead. The zero value accepts whatever is there.
type Condition struct {
	Version string
	Absent  bool
}

func (c Condition) check(path string, current api.Entry) error {
	var problem string
	switch {
	case c.Absent && current.Path != "":
		problem = "it exists, at version " + current.Version
	case c.Version != "" && current.Path == "":
		problem = "it does not exist, so it is not at version " + c.Version
	case c.Version != "" && current.Version != c.Version:
		problem = fmt.Sprintf("it is at version %s, not %s", current.Version, c.Version)
	default:
		return nil
	}
	return &api.Error{Code: api.CodeConflict, Message: fmt.Sprintf("cannot change %s: %s", shown(path), problem)}
}

// Written is the result of one change.
type Written struct {
	Op api.Op `json:"op"`
	api.Written
}

// Content is bytes that can be sent more than once.
type Content struct {
	file localtree.File
	// at is where the content starts in the file, and was describes the file at that time.
	at  int64
	was api.Entry
}

// NewContent takes the rest of r. A regular file is read in place; anything else is first copied to a temporary file,
// because a cut states each size beforehand. The caller closes the Content.
func NewContent(r io.Reader) (*Content, error) {
	if f, ok := r.(*os.File); ok {
		// Files in /proc and /sys claim to have no bytes or a page of them, whatever they hold.
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > int64(os.Getpagesize()) {
			at, err := f.Seek(0, io.SeekCurrent)
			return &Content{file: f, at: min(at, info.Size()), was: localtree.EntryOf("", info)}, err
		}
	}
	spool, err := os.CreateTemp("", "grantfs-put-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(spool.Name())
	if err == nil {
		_, err = io.Copy(spool, r)
	}
	info, statErr := spool.Stat()
	err = errors.Join(err, statErr)
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return &Content{file: spool, was: localtree.EntryOf("", info)}, nil
}

// Size returns the content's length in bytes.
func (c *Content) Size() int64 { return c.was.Size - c.at }

// Close closes the file that the content is read from.
func (c *Content) Close() error { return c.file.Close() }

// send copies the content to w through buf. It keeps the last bytes back until it has seen that the file is as it was,
// so that grantd never stores a mix of two versions.
func (c *Content) send(w io.Writer, buf []byte) error {
	for at := c.at; at < c.was.Size; {
		n, err := c.file.ReadAt(buf[:min(int64(len(buf)), c.was.Size-at)], at)
		if errors.Is(err, io.EOF) {
			return ErrChanged
		} else if err != nil {
			return err
		}
		at += int64(n)
		if at == c.was.Size {
			info, err := c.file.Stat()
			if err != nil {
				return err
			}
			if now := localtree.EntryOf("", info); !reconcile.LookAlike(&now, &c.was) {
				return ErrChanged
			}
		}
		if _, err := w.Write(buf[:n]); err != nil {
			return err
		}
	}
	return nil
}

// PutOptions are the choices of a Put.
type PutOptions struct {
	If Condition
	// Perm, if zero, is that of the file that is replaced, or else 0644.
	Perm        fs.FileMode
	ContentType string
	Progress    Progress
}

// Put writes one file. A condition that fails beforehand is api.CodeConflict and stores nothing; if another writer gets
// in after that check, the change is held.
func (s *Session) Put(ctx context.Context, path string, content *Content, o PutOptions) (Written, error) {
	if err := s.permit(ctx, grant.Write, path); err != nil {
		return Written{}, err
	}
	current, err := s.statForWrite(ctx, path)
	if err != nil {
		return Written{}, err
	}
	if isDir(current) {
		return Written{}, invalid("cannot write %s: it is a directory", shown(path))
	}
	if err := o.If.check(path, current); err != nil {
		return Written{}, err
	}
	perm := o.Perm.Perm()
	if perm == 0 {
		perm = 0o644
		if current.Type() == api.TypeFile {
			perm = current.Perm()
		}
	}
	change := api.Change{
		Op: api.OpPut, Path: path, Base: current.Version, Content: inline(content.Size()), ContentType: o.ContentType,
		Attr: api.Attr{Mode: api.TypeFile | uint32(perm), Mtime: time.Now().UnixNano(), Owner: current.Owner, Xattrs: current.Xattrs},
	}
	written, err := s.commit(ctx, []api.Change{change}, o.Progress, func(_ api.Change, w io.Writer, buf []byte) error {
		return content.send(w, buf)
	})
	if len(written) == 0 {
		return Written{}, err
	}
	return written[0], err
}

// Remove deletes a file, a link or an empty directory, or with recursive a directory and all that the grant shows in
// it, as one cut.
func (s *Session) Remove(ctx context.Context, path string, cond Condition, recursive bool) ([]Written, error) {
	top, err := s.Stat(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := cond.check(path, top); err != nil {
		return nil, err
	}
	removed := []api.Entry{top}
	if isDir(top) {
		tree, err := s.List(ctx, path, recursive)
		if err != nil {
			return nil, err
		}
		if len(tree.Entries) > 0 && !recursive {
			full := invalid("cannot remove %s: it is a directory that is not empty", shown(path))
			full.Hint = "add --recursive to remove all that is in it"
			return nil, full
		}
		removed = append(removed, tree.Entries...)
	}
	var changes []api.Change
	for _, e := range slices.Backward(removed) {
		if err := s.permit(ctx, grant.Change, e.Path); err != nil {
			return nil, err
		}
		change := api.Change{Op: api.OpDelete, Path: e.Path, Base: e.Version}
		if isDir(e) {
			change = api.Change{Op: api.OpRmdir, Path: e.Path}
		}
		changes = append(changes, change)
	}
	return s.commit(ctx, changes, nil, nil)
}

func inline(size int64) []api.Piece {
	if size == 0 {
		return nil
	}
	return []api.Piece{{Size: size}}
}

// commit sends changes as one cut, or as several if they are too many for one. body writes a change's bytes, and may
// use buf. If anything is held for a reason other than review, the results come with ErrUnpublished.
func (s *Session) commit(ctx context.Context, changes []api.Change, progress Progress,
	body func(c api.Change, w io.Writer, buf []byte) error,
) ([]Written, error) {
	meter := newMeter(progress)
	for i := range changes {
		meter.total += changes[i].Size() - int64(len(changes[i].Target))
	}
	buf := make([]byte, 256<<10)
	written := make([]Written, 0, len(changes))
	for part := range slices.Chunk(changes, api.MaxChanges) {
		cut := &api.Cut{ID: api.NewID(), Changes: part}
		before := meter.done
		var result *api.CutResult
		err := s.retry(ctx, func(ctx context.Context, moved func(int64)) (err error) {
			meter.done = before
			result, err = s.run.Commit(ctx, cut, func(i int, w io.Writer) error {
				if err := body(part[i], meteredWriter{w, meter, moved}, buf); err != nil {
					return fmt.Errorf("cannot send %s: %w", shown(part[i].Path), err)
				}
				return nil
			})
			return err
		})
		if err != nil {
			return written, err
		}
		if len(result.Results) != len(part) {
			return written, fmt.Errorf("grantd answered %d changes with %d results", len(part), len(result.Results))
		}
		for i, r := range result.Results {
			written = append(written, Written{part[i].Op, api.Written{Path: part[i].Path, Size: part[i].Size(), Result: r}})
		}
	}
	return written, s.unpublished(written...)
}

// unpublished returns ErrUnpublished for the first change that was held, unless the grant asks for that.
func (s *Session) unpublished(written ...Written) error {
	i := slices.IndexFunc(written, func(w Written) bool { return w.Outcome != api.Published })
	if i < 0 || s.claims.Mode == grant.Review {
		return nil
	}
	return fmt.Errorf("%s was held, %w: %s", shown(written[i].Path), ErrUnpublished, written[i].Reason)
}
