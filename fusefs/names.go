package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/api"
)

func (k *kernel) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	e, err := k.tree.Lookup(caller(h), nodeOf(h), name)
	fillEntry(out, e) // node 0 is an ENOENT that the kernel may cache
	return k.status(err)
}

func (k *kernel) make(h *fuse.InHeader, name string, spec tree.Spec, out *fuse.EntryOut) fuse.Status {
	e, err := k.tree.Make(caller(h), nodeOf(h), name, spec)
	fillEntry(out, e)
	return k.status(err)
}

func (k *kernel) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return k.make(&in.InHeader, name, tree.Spec{Mode: in.Mode, Rdev: in.Rdev}, out)
}

func (k *kernel) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return k.make(&in.InHeader, name, tree.Spec{Mode: api.TypeDir | in.Mode&^api.TypeMask}, out)
}

func (k *kernel) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return k.make(h, name, tree.Spec{Mode: api.TypeSymlink | 0o777, Target: target}, out)
}

func (k *kernel) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	target, err := k.tree.Readlink(caller(h), nodeOf(h))
	return []byte(k.linkPrefix + target), k.status(err)
}

func (k *kernel) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	e, err := k.tree.Link(caller(&in.InHeader), tree.ID(in.Oldnodeid), nodeOf(&in.InHeader), name)
	fillEntry(out, e)
	return k.status(err)
}

func (k *kernel) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return k.status(k.tree.Remove(caller(h), nodeOf(h), name, false))
}

func (k *kernel) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return k.status(k.tree.Remove(caller(h), nodeOf(h), name, true))
}

func (k *kernel) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	return k.status(k.tree.Rename(caller(&in.InHeader), nodeOf(&in.InHeader), from, tree.ID(in.Newdir), to, in.Flags))
}

// OpenDir's ENOSYS tells the kernel to open directories by itself and to cache their entries. Unlike for files, that
// skips no check of the grant: whoever can see a directory may list it.
func (k *kernel) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status {
	return fuse.ENOSYS
}

func (k *kernel) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return k.status(k.tree.ReadDir(caller(&in.InHeader), nodeOf(&in.InHeader), in.Offset, func(d tree.Dirent, ref func() tree.Entry) bool {
		entry := out.AddDirLookupEntry(fuse.DirEntry{Name: d.Name, Mode: d.Kind, Ino: d.Ino, Off: d.Cookie})
		if entry != nil && ref != nil {
			fillEntry(entry, ref())
		}
		return entry != nil
	}))
}

func (k *kernel) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return k.Fsync(cancel, in)
}
