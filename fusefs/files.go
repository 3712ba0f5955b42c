package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/fusefs/tree"
)

// The tree keeps nothing for each descriptor, so a file handle says only how it was opened.
const (
	forWriting = 1 << iota
	// forLookup gives no access to the content.
	forLookup
	passedThrough
)

// opened answers an open that the tree has allowed.
func (k *kernel) opened(id tree.ID, flags uint32) fuse.OpenOut {
	h := k.tree.Handle(id, int(flags), k.passthrough)
	out := fuse.OpenOut{BackingID: h.Backing}
	if tree.Writes(int(flags)) {
		out.Fh = forWriting
	}
	if !h.Closes {
		out.OpenFlags = fuse.FOPEN_NOFLUSH
	}
	if out.BackingID == 0 {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		return out
	}
	out.Fh |= passedThrough
	out.OpenFlags |= fuse.FOPEN_PASSTHROUGH
	if staging.NeedsRequests(int(flags)) {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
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
	err := k.tree.Open(caller(&in.InHeader), nodeOf(&in.InHeader), int(in.Flags), k.device)
	if err == nil {
		*out = k.opened(nodeOf(&in.InHeader), in.Flags)
	}
	return k.status(err)
}

func (k *kernel) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	e, err := k.tree.Create(caller(&in.InHeader), nodeOf(&in.InHeader), name, in.Mode, int(in.Flags))
	if err == nil {
		fillEntry(&out.EntryOut, e)
		out.OpenOut = k.opened(e.ID, in.Flags)
	}
	return k.status(err)
}

func (k *kernel) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return k.Create(cancel, in, "", out)
}

// Flush is what close(2) waits for.
func (k *kernel) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if in.Fh&forWriting == 0 {
		return fuse.OK
	}
	return k.status(k.tree.Close(caller(&in.InHeader), nodeOf(&in.InHeader), in.LockOwner))
}

// Release has no way to report a failure, which leaves the file counted as open for writing: the safe side.
func (k *kernel) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	if in.Fh != forLookup {
		_ = k.tree.Release(nodeOf(&in.InHeader), in.Fh&forWriting != 0)
	}
}

func (k *kernel) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	// Reading ahead in a file that is passed through would cache pages that its writes do not change.
	if in.Fh == forLookup || in.Fh&passedThrough != 0 && in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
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
	err := k.tree.Write(caller(&in.InHeader), nodeOf(&in.InHeader), data, int64(in.Offset), mapped)
	if err == nil && in.Fh&passedThrough != 0 && in.Flags&unix.O_DSYNC != 0 { // the kernel sends no fsync after direct I/O
		err = k.tree.Sync(caller(&in.InHeader), nodeOf(&in.InHeader))
	}
	return uint32(len(data)), k.status(err)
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
