package transfer

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
)

const whiteout = ".wh."

// Capture is a run's captured root file system. Each object of it is checked against the run's receipt as it is read.
type Capture struct {
	session *Session
	dir     string
	// signed has the receipt's event for each object, and stored where the object is now, both by name below dir.
	signed   map[string]receipt.Event
	stored   map[string]*api.Entry
	manifest *overlaycapture.Manifest
	// Missing names the paths that the run changed and that cannot be put back.
	Missing []string
}

// OpenCapture finds the capture in dir of the run whose verified receipt is r. It returns nil if that names none. The
// session's run must have that run as its View.
func (s *Session) OpenCapture(ctx context.Context, r *receipt.Stream, dir string) (*Capture, error) {
	c := &Capture{session: s, dir: dir, signed: map[string]receipt.Event{}, stored: map[string]*api.Entry{}}
	err := r.Events(func(e receipt.Entry) error {
		if name, ok := strings.CutPrefix(e.Path, dir+"/"); ok && (e.Kind == receipt.Captured || e.Kind == receipt.Held) {
			c.signed[name] = e.Event
		}
		return nil
	})
	if err != nil || len(c.signed) == 0 {
		return nil, err
	}
	differences, err := s.Differences(ctx, r.Run.ID, []string{dir})
	if err != nil {
		return nil, err
	}
	for _, d := range differences {
		c.stored[strings.TrimPrefix(d.Path, dir+"/")] = d.After
	}
	var text bytes.Buffer
	if err := c.copy(ctx, &text, overlaycapture.ManifestName, nil); err != nil {
		return nil, err
	}
	c.manifest, err = overlaycapture.ReadManifest(&text)
	return c, err
}

// copy writes an object to w, from fetched unless that is nil. It fails at the end if it is not what the receipt says.
func (c *Capture) copy(ctx context.Context, w io.Writer, name string, fetched []byte) (err error) {
	object, sum := c.stored[name], sha256.New()
	w = io.MultiWriter(w, sum)
	switch {
	case object == nil:
		return invalid("cannot restore %s: it was discarded, or you may not read it", shown(path.Join(c.dir, name)))
	case fetched != nil:
		_, err = w.Write(fetched)
	default:
		err = c.session.Copy(ctx, w, *object, 0, -1)
	}
	if got := hex.EncodeToString(sum.Sum(nil)); err == nil && got != c.signed[name].SHA256 {
		return invalid("cannot restore %s: its SHA-256 is %s, and the run's receipt says %q", shown(object.Path), got, c.signed[name].SHA256)
	}
	return err
}

// Packages returns the media type of the capture's own OCI layer, or "" if it has none.
func (c *Capture) Packages() string {
	if c.manifest.Layer == nil {
		return ""
	}
	return c.manifest.Layer.MediaType
}

// WritePackages writes that layer.
func (c *Capture) WritePackages(ctx context.Context, w io.Writer) error {
	return c.copy(ctx, w, overlaycapture.LayerName, nil)
}

// Private returns the media type of the layer of private state, or "" if there is none.
func (c *Capture) Private() string {
	if c.manifest.Private == nil {
		return ""
	}
	return c.manifest.Private.MediaType
}

// WritePrivate writes that layer, which fetch supplies. It fails at the end if that is not what the manifest says.
func (c *Capture) WritePrivate(w io.Writer, fetch func(io.Writer) error) error {
	sum := sha256.New()
	err := fetch(io.MultiWriter(w, sum))
	if got := "sha256:" + hex.EncodeToString(sum.Sum(nil)); err == nil && got != c.manifest.Private.Digest {
		return invalid("cannot restore the private state: its digest is %s, and the capture's manifest says %q", got, c.manifest.Private.Digest)
	}
	return err
}

// WriteRest writes all other changes as an uncompressed OCI layer, to be applied after those. It has only files,
// directories, links and deletions.
func (c *Capture) WriteRest(ctx context.Context, w io.Writer) error {
	archive := tar.NewWriter(w)
	for part := range slices.Chunk(c.manifest.Entries, diff.FilesPerCall) {
		small := make([]*api.Entry, len(part))
		for i, e := range part {
			if object := c.stored[outputOf(e)]; object != nil && object.Size <= diff.MaxCompared {
				small[i] = object
			}
		}
		fetched, _, err := diff.ReadWhole(ctx, c.session, small)
		if err != nil {
			return err
		}
		for i, e := range part {
			if err := c.writeMember(ctx, archive, e, fetched[i]); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

func outputOf(e overlaycapture.Entry) string { return overlaycapture.FilesDir + "/" + e.Path }

func (c *Capture) writeMember(ctx context.Context, archive *tar.Writer, e overlaycapture.Entry, fetched []byte) (err error) {
	name := e.Path
	if e.Quoted {
		name, err = strconv.Unquote(e.Path)
	}
	if err != nil || !fs.ValidPath(strings.ToValidUTF8(name, "?")) {
		return invalid("cannot restore %s: its manifest has the path %.200q", shown(c.dir), e.Path)
	}
	h := &tar.Header{Name: name, Mode: int64(e.Mode), Uid: int(e.UID), Gid: int(e.GID), ModTime: e.Mtime, Format: tar.FormatPAX}
	held := e.Place == overlaycapture.Held
	switch {
	case e.Place == overlaycapture.Skipped || held && c.stored[outputOf(e)] == nil || strings.Contains("/"+name, "/"+whiteout):
		c.Missing = append(c.Missing, "/"+name)
		return nil
	case e.Place == overlaycapture.Private:
		return nil
	case e.Type == overlaycapture.Dir && e.Change != overlaycapture.Deleted:
		h.Typeflag = tar.TypeDir
	case e.Place == overlaycapture.InLayer:
		return nil
	case e.Change == overlaycapture.Deleted:
		h.Typeflag, h.Name = tar.TypeReg, path.Join(path.Dir(name), whiteout+path.Base(name))
	case e.Type == overlaycapture.Symlink:
		h.Typeflag, h.Linkname = tar.TypeSymlink, e.Target
		if held {
			h.Linkname = string(fetched)
			err = c.copy(ctx, io.Discard, outputOf(e), fetched)
		}
	default:
		h.Typeflag, h.Size = tar.TypeReg, e.Size
	}
	if err == nil {
		err = archive.WriteHeader(h)
	}
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w", shown("/"+name), err)
	}
	if h.Size > 0 {
		return c.copy(ctx, archive, outputOf(e), fetched)
	}
	return nil
}
