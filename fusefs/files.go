package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/tree"
)

// The tree keeps nothing for each descriptor, so a file handle says only how it was opened.
const (
	forReading = iota
	forWriting
	// forLookup gives no access to the content.
	forLookup
)

func opened(flags uint32) fuse.OpenOut {
	out := fuse.OpenOut{Fh: forReading, OpenFlags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}
	if tree.Writes(int(flags)) {
		out.Fh, out.OpenFlags = forWriting, fuse.FOPEN_KEEP_CACHE
	}
	return out
}

// isLookup recognises the open with which gVisor gets hold of a file's attributes; it never passes on a workload's own
// O_NONBLOCK. Taken for a read, it would be logged, and would let the run overwrite a version that it has not seen.
func isLookup(flags uint32) bool {
	return flags&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_NONBLOCK) == unix.O_RDONLY|unix.O_NONBLOCK
}

func (k *kernel) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if k.gVisor && isLookup(in.Flags) {
		// Direct I/O keeps the handle from the pages that others have cached.
		*out = fuse.OpenOut{Fh: forLookup, OpenFlags: fuse.FOPEN_DIRECT_IO | fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}
		return fuse.OK
	}
	*out = opened(in.Flags)
	return k.status(k.tree.Open(caller(&in.InHeader), nodeOf(&in.InHeader), int(in.Flags), k.device))
}

func (k *kernel) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	e, err := k.tree.Create(caller(&in.InHeader), nodeOf(&in.InHeader), name, in.Mode, int(in.Flags))
	fillEntry(&out.EntryOut, e)
	out.OpenOut = opened(in.Flags)
	return k.status(err)
}

func (k *kernel) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return k.Create(cancel, in, "", out)
}

// Flush is what close(2) waits for. Its failure would only leave the file counted as open until its release.
func (k *kernel) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if in.Fh == forWriting {
		_ = k.tree.Close(caller(&in.InHeader), nodeOf(&in.InHeader), in.LockOwner)
	}
	return fuse.OK
}

// Release has no way to report a failure, which leaves the file counted as open for writing: the safe side.
func (k *kernel) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	if in.Fh != forLookup {
		_ = k.tree.Release(nodeOf(&in.InHeader), in.Fh == forWriting)
	}
}

func (k *kernel) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if in.Fh == forLookup {
		return nil, fuse.EBADF
	}
	n, err := k.tree.Read(caller(&in.InHeader), nodeOf(&in.InHeader), buf[:in.Size], int64(in.Offset))
	if err != nil {
		return nil, k.status(err)
	}
	return fuse.ReadResultData(buf[:n]), fuse.OK
}

func (k *kernel) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	mapped := in.WriteFlags&fuse.WRITE_CACHE != 0
	return uint32(len(data)), k.status(k.tree.Write(caller(&in.InHeader), nodeOf(&in.InHeader), data, int64(in.Offset), mapped))
}

func (k *kernel) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return k.status(k.tree.Sync(caller(&in.InHeader), nodeOf(&in.InHeader)))
}

func (k *kernel) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return k.status(k.tree.Allocate(caller(&in.InHeader), nodeOf(&in.InHeader), in.Mode, int64(in.Offset), int64(in.Length)))
}

func (k *kernel) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	off, err := k.tree.Seek(caller(&in.InHeader), nodeOf(&in.InHeader), int64(in.Offset), in.Whence == unix.SEEK_DATA)
	out.Offset = uint64(off)
	return k.status(err)
}
