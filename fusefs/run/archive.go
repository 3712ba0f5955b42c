package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
)

// An archive has what a session needs to go on elsewhere: its root file system's changes as an OCI layer, and then its
// scratch paths. Each part is compressed with zstd, and follows its length in eight bytes.

// Archive describes one to store.
type Archive struct {
	api.Archive
	// Root is the session's root file system.
	Root overlaycapture.Overlay
	// Lossless refuses an archive that would lack a file.
	Lossless bool
}

// KeepArchive publishes the workspace, and has grantd store the rest of the session's files. The workload must be frozen.
func (r *Run) KeepArchive(ctx context.Context, a Archive) error {
	ctx, cancel := r.progress.withTimeout(ctx, r.record.Node.PublishDeadline)
	defer cancel()
	fd, err := unix.Open(r.dir.path, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("cannot make a file in %s: %w", r.dir.path, err)
	}
	file := os.NewFile(uintptr(fd), "archive")
	defer file.Close()
	r.mount.AwaitWriteBack(ctx)
	skipped, err := r.writeArchive(file, a.Root)
	if err != nil {
		return err
	}
	if a.Lossless && len(skipped) > 0 {
		return api.Errorf(api.CodeConflict, "/%s would be lost: it %s", skipped[0].Path, skipped[0].Reason)
	}
	// The next run takes over changes that are held for review. A fork would lack them.
	if err := r.PublishAll(ctx, !a.Snapshot); err != nil {
		return err
	}
	sum := sha256.New()
	a.Size, err = io.Copy(sum, io.NewSectionReader(file, 0, api.MaxFileSize))
	if err != nil {
		return err
	}
	a.SHA256 = hex.EncodeToString(sum.Sum(nil))
	err = api.Retry(ctx, func() error {
		return r.client.KeepArchive(ctx, a.Archive, progressReader{io.NewSectionReader(file, 0, a.Size), &r.progress})
	})
	if err == nil {
		_ = r.log.Append(skippedEvents(&overlaycapture.Manifest{Entries: skipped})...) // they record no access
	}
	return err
}

// PublishAll is Sync, but fails unless other runs can now see all of the run's changes. With review, those that are held
// for review do not count.
func (r *Run) PublishAll(ctx context.Context, review bool) error {
	synced, err := r.Sync(ctx)
	switch {
	case err != nil:
		return err
	case synced.Unpublished != "":
		return api.WithHint(api.Errorf(api.CodeConflict, "%s", synced.Unpublished), "`grantfs runs show "+r.ID+"` says why")
	case !review && r.Claims().Mode == grant.Review && r.area.Totals().Held > 0:
		return api.WithHint(api.Errorf(api.CodeConflict, "the run's changes are held for review, where no other grant sees them"),
			"work in a fork (--fork) instead of review mode")
	}
	return nil
}

func (r *Run) writeArchive(file *os.File, root overlaycapture.Overlay) (skipped []overlaycapture.Entry, err error) {
	err = writePart(file, func(w io.Writer) (err error) {
		skipped, err = overlaycapture.WriteWhole(w, root, r.record.knownSecrets(), r.Claims().Disk)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.progress.note()
	err = writePart(file, func(w io.Writer) error {
		packed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		return cmp.Or(r.tree.SaveScratch(packed), packed.Close())
	})
	r.progress.note()
	return skipped, err
}

// writePart appends what write produces to a file, after its length.
func writePart(file *os.File, write func(io.Writer) error) error {
	start, err := file.Seek(8, io.SeekCurrent)
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		return err
	}
	end, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(end-start)), start-8)
	}
	return err
}

// RestoreArchive puts a session's stored files back, before its workload starts. unpack gets the layer, as a tar file.
func (r *Run) RestoreArchive(ctx context.Context, unpack func(layer io.Reader) error) error {
	archive, err := r.client.OpenArchive(ctx)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := readPart(archive, unpack); err != nil {
		return err
	}
	return readPart(archive, func(scratch io.Reader) error {
		lost, err := r.tree.RestoreScratch(scratch)
		for _, path := range lost[:min(len(lost), maxSkips)] {
			const reason = "it was not restored, because the workspace has changed there"
			err = errors.Join(err, r.log.Append(receipt.Event{Kind: receipt.Skipped, Path: path, Reason: reason}))
		}
		return err
	})
}

func readPart(archive io.Reader, read func(io.Reader) error) error {
	var size int64
	if err := binary.Read(archive, binary.BigEndian, &size); err != nil {
		return err
	}
	part := &io.LimitedReader{R: archive, N: size}
	plain, err := zstd.NewReader(part, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer plain.Close()
	if err := read(plain); err != nil {
		return err
	}
	// Reading to the end checks the part's checksum.
	if _, err := io.Copy(io.Discard, plain); err != nil || part.N == 0 {
		return err
	}
	return io.ErrUnexpectedEOF
}

// SkipCapture leaves a container uncaptured, because its root file system lives on in an archive.
func (r *Run) SkipCapture(id string) error {
	for _, c := range r.record.unfinished() {
		if c.ID == id {
			c.Archived = true
			return r.record.append(note{Capture: &c})
		}
	}
	return nil
}
