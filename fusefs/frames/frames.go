// Package frames keeps a log in a file, as a series of frames: a length, a checksum, and that many bytes.
package frames

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// HeadSize is what a frame adds to its body.
	HeadSize = 8
	// reserveSize is room kept ahead of the log, so that it goes on for a while when the disk fills.
	reserveSize = 1 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.LittleEndian
)

// File is written through a shared mapping of its end. Bytes put there are in the file as surely as after write(2),
// whatever becomes of the process, and cost no system call.
type File struct {
	*os.File
	// Size is where the next frame goes. The file must have nothing but zeros from there on.
	Size   int64
	window []byte
	from   int64 // where the window begins
}

// Append adds a frame, whose body must not be empty. If it fails, the log ends where it did.
func (f *File) Append(body []byte) (err error) {
	if uint64(len(body)) > math.MaxUint32 {
		return &os.PathError{Op: "write", Path: f.Name(), Err: unix.EFBIG}
	}
	size := int64(HeadSize + len(body))
	if f.Size+size+reserveSize/2 > f.from+int64(len(f.window)) {
		if err := f.Reserve(size); err != nil {
			return err
		}
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // SIGBUS is how a mapping reports that the disk has no block for it
			err = &os.PathError{Op: "write", Path: f.Name(), Err: unix.ENOSPC}
		}
	}()
	frame := f.window[f.Size-f.from:]
	copy(frame[HeadSize:], body)
	clear(frame[size:][:HeadSize]) // a failed append may have left something there that looks like a frame
	order.PutUint32(frame[4:], crc32.Checksum(body, castagnoli))
	order.PutUint32(frame, uint32(len(body)))
	f.Size += size
	return nil
}

// Reserve moves the window to the end of the frames, with room for more bytes and the reserve.
func (f *File) Reserve(more int64) error {
	from := f.Size - f.Size%int64(os.Getpagesize())
	end := f.Size + more + reserveSize
	if err := f.Truncate(end); err != nil {
		return err
	}
	_ = unix.Fallocate(int(f.Fd()), 0, from, end-from) // Append finds out if there is no room
	window, err := unix.Mmap(int(f.Fd()), from, int(end-from), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return &os.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	_ = unix.Madvise(window, unix.MADV_RANDOM) // without it, the first frame waits for the whole window to be zeroed
	f.unmap()
	f.window, f.from = window, from
	return nil
}

func (f *File) unmap() {
	if f.window != nil {
		_ = unix.Munmap(f.window) // it fails only for a range that is not mapped
	}
	f.window, f.from = nil, 0
}

// Close closes the file.
func (f *File) Close() error {
	f.unmap()
	return f.File.Close()
}

// ErrEnd follows the last whole frame.
var ErrEnd = errors.New("the log ends, or is damaged")

// Read returns the body of r's next frame.
func Read(r io.Reader) ([]byte, error) {
	var head [HeadSize]byte
	_, err := io.ReadFull(r, head[:])
	size := int(order.Uint32(head[:]))
	var body []byte
	// The body is read in steps, so that a damaged length costs no more memory than the file has bytes.
	for err == nil && len(body) < size {
		have, more := len(body), min(size-len(body), reserveSize)
		body = slices.Grow(body, more)[:have+more]
		_, err = io.ReadFull(r, body[have:])
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		err == nil && (size == 0 || crc32.Checksum(body, castagnoli) != order.Uint32(head[4:])) {
		err = ErrEnd
	}
	return body, err
}
