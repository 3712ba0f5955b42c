package overlaycapture

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"os"
	"path"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
)

const (
	layerMediaType = "application/vnd.oci.image.layer.v1.tar+zstd"
	whiteoutPrefix = ".wh."
	capabilities   = "security.capability"
)

// digester hashes and counts what is written to it.
type digester struct {
	hash hash.Hash
	size int64
}

func newDigester() *digester { return &digester{hash: sha256.New()} }

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digester) sum() string { return hex.EncodeToString(d.hash.Sum(nil)) }

// layerWriter writes changes as the members of an OCI layer.
type layerWriter struct {
	source
	tar  *tar.Writer
	dirs map[*change]bool
	// first holds the first name of each file that has several.
	first map[uint64]*change
	buf   []byte
}

func writeLayer(w io.Writer, src source, members []*change) (*Layer, error) {
	packed, plain := newDigester(), newDigester()
	zw, err := zstd.NewWriter(io.MultiWriter(w, packed),
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return nil, err
	}
	defer zw.Close()
	lw := layerWriter{
		source: src,
		tar:    tar.NewWriter(io.MultiWriter(zw, plain)),
		dirs:   map[*change]bool{},
		first:  map[uint64]*change{},
		buf:    make([]byte, 128<<10),
	}
	for _, c := range members {
		if err := lw.member(c); err != nil {
			return nil, err
		}
	}
	if err := lw.tar.Close(); err != nil {
		return nil, err
	}
	if err := zw.Close(); err != nil {
		return nil, err
	}
	return &Layer{
		MediaType: layerMediaType,
		Digest:    "sha256:" + packed.sum(),
		DiffID:    "sha256:" + plain.sum(),
		Size:      packed.size,
	}, nil
}

// member writes c after its parents, without which an unpacker would guess their modes and owners.
func (lw *layerWriter) member(c *change) error {
	if c.parent != nil && !lw.dirs[c.parent] {
		if err := lw.member(c.parent); err != nil {
			return err
		}
	}
	h := &tar.Header{
		Format: tar.FormatPAX, Name: c.Path, Mode: int64(c.Mode), Uid: int(c.UID), Gid: int(c.GID),
		ModTime: c.Mtime.Truncate(time.Second),
	}
	switch first := lw.first[c.inode]; {
	case c.Change == Deleted:
		dir, name := path.Split(c.Path)
		h.Typeflag, h.Name = tar.TypeReg, dir+whiteoutPrefix+name
	case c.Type == Dir:
		h.Typeflag, h.Name = tar.TypeDir, c.Path+"/"
		lw.dirs[c] = true
	case c.Type == Symlink:
		h.Typeflag, h.Linkname = tar.TypeSymlink, c.Target
	case first != nil:
		h.Typeflag, h.Linkname = tar.TypeLink, first.Path
		c.SHA256 = first.SHA256
	default:
		return lw.read(c, func(f *os.File, content io.Reader) error { return lw.file(c, h, f, content) })
	}
	return lw.tar.WriteHeader(h)
}

func (lw *layerWriter) file(c *change, h *tar.Header, f *os.File, content io.Reader) error {
	h.Typeflag, h.Size = tar.TypeReg, c.Size
	if n, err := unix.Fgetxattr(fd(f), capabilities, lw.buf[:64]); err == nil {
		h.PAXRecords = map[string]string{"SCHILY.xattr." + capabilities: string(lw.uids.capabilitiesInside(lw.buf[:n]))}
	}
	if err := lw.tar.WriteHeader(h); err != nil {
		return err
	}
	if c.inode != 0 {
		lw.first[c.inode] = c
	}
	_, err := io.CopyBuffer(lw.tar, content, lw.buf)
	return err
}
