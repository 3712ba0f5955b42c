package fusefs

import (
	"errors"
	"log/slog"
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/api"
)

// kernel translates FUSE requests into operations of the tree. It keeps no state. What it leaves to the default answers
// ENOSYS, after which the kernel stops asking: it then does locks by itself.
type kernel struct {
	fuse.RawFileSystem
	tree   *tree.Tree
	device *device
	log    *slog.Logger
	// linkPrefix is put before the target of every link.
	linkPrefix string
	gVisor     bool
	// passthrough is nil if every write must come to the tree.
	passthrough staging.Kernel
}

// attrTTL can be long because the tree says when attributes change.
const attrTTL = time.Hour

func caller(h *fuse.InHeader) tree.Caller { return tree.Caller{UID: h.Uid, GID: h.Gid, PID: h.Pid} }

func nodeOf(h *fuse.InHeader) tree.ID { return tree.ID(h.NodeId) }

// status is the one place where errors become errnos.
func (k *kernel) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	// An errno within another error is about the node's own files; only a lack of space means something to the caller.
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // a wrapped errno must not match
		return fuse.Status(errno)
	}
	switch code := api.CodeOf(err); {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fuse.Status(syscall.ENOSPC)
	case code == api.CodeStale, code == api.CodeNotFound:
		return fuse.Status(syscall.ESTALE)
	case code == api.CodeDenied, code == api.CodeRevoked, code == api.CodeExpired:
		return fuse.EACCES
	}
	k.log.Warn("a workspace operation failed with EIO", "error", err)
	return fuse.EIO
}

func fillAttr(out *fuse.Attr, a tree.Attr) {
	*out = fuse.Attr{
		Ino: a.Ino, Mode: a.Mode, Nlink: a.Links, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID}, Rdev: a.Rdev,
		Size: uint64(a.Size), Blocks: uint64(a.Allocated+511) / 512, Blksize: blockSize,
	}
	out.Atime, out.Atimensec = splitTime(a.Atime)
	out.Mtime, out.Mtimensec = splitTime(a.Mtime)
	out.Ctime, out.Ctimensec = splitTime(a.Ctime)
}

// blockSize is the size in which programs are advised to do I/O.
const blockSize = 64 << 10

func splitTime(nanos int64) (sec uint64, nsec uint32) {
	t := time.Unix(0, nanos)
	return uint64(t.Unix()), uint32(t.Nanosecond())
}

// joinTime clamps to the years 1678 to 2262, as other file systems clamp to their own ranges.
func joinTime(sec uint64, nsec uint32) int64 {
	const limit = math.MaxInt64/int64(time.Second) - 1
	return max(-limit, min(limit, int64(sec)))*int64(time.Second) + int64(nsec)
}

func fillEntry(out *fuse.EntryOut, e tree.Entry) {
	out.NodeId = uint64(e.ID)
	out.SetEntryTimeout(e.TTL)
	out.SetAttrTimeout(attrTTL)
	fillAttr(&out.Attr, e.Attr)
}

func (k *kernel) String() string { return name }

func (k *kernel) Forget(node, refs uint64) { k.tree.Forget(tree.ID(node), refs) }

func (k *kernel) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	attr, err := k.tree.Stat(caller(&in.InHeader), nodeOf(&in.InHeader))
	fillAttr(&out.Attr, attr)
	out.SetTimeout(attrTTL)
	return k.status(err)
}

func (k *kernel) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	has := func(bits uint32) bool { return in.Valid&bits == bits }
	u := tree.Update{Open: has(fuse.FATTR_FH), Now: has(fuse.FATTR_ATIME_NOW | fuse.FATTR_MTIME_NOW)}
	// An update of nothing is what the kernel sends ahead of a write to a file with set-id bits.
	u.DropSetID = has(fuse.FATTR_KILL_SUIDGID) || in.Valid&^fuse.FATTR_FH == 0
	now := time.Now().UnixNano()
	if has(fuse.FATTR_SIZE) {
		u.Size = new(int64(in.Size))
	}
	if has(fuse.FATTR_MODE) {
		u.Mode = &in.Mode
	}
	if has(fuse.FATTR_UID) {
		u.UID = &in.Uid
	}
	if has(fuse.FATTR_GID) {
		u.GID = &in.Gid
	}
	if has(fuse.FATTR_ATIME_NOW) {
		u.Atime = &now
	} else if has(fuse.FATTR_ATIME) {
		u.Atime = new(joinTime(in.Atime, in.Atimensec))
	}
	if has(fuse.FATTR_MTIME_NOW) {
		u.Mtime = &now
	} else if has(fuse.FATTR_MTIME) {
		u.Mtime = new(joinTime(in.Mtime, in.Mtimensec))
	}
	attr, err := k.tree.SetAttr(caller(&in.InHeader), nodeOf(&in.InHeader), u)
	fillAttr(&out.Attr, attr)
	out.SetTimeout(attrTTL)
	return k.status(err)
}

func (k *kernel) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return k.status(k.tree.Access(caller(&in.InHeader), nodeOf(&in.InHeader), in.Mask))
}

func (k *kernel) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const unit = 4096
	total, free, err := k.tree.Space()
	*out = fuse.StatfsOut{
		Bsize: unit, Frsize: unit, NameLen: tree.MaxName,
		Blocks: uint64(total / unit), Bfree: uint64(free / unit), Bavail: uint64(free / unit),
		Files: math.MaxInt32, Ffree: math.MaxInt32,
	}
	return k.status(err)
}
