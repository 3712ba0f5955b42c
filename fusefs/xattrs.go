package fusefs

import "github.com/hanwen/go-fuse/v2/fuse"

// reply fills dest with text. With no room at all, the caller is asking for the size.
func (k *kernel) reply(dest []byte, text string, err error) (uint32, fuse.Status) {
	if err != nil {
		return 0, k.status(err)
	}
	if copy(dest, text) < len(text) {
		return uint32(len(text)), fuse.ERANGE
	}
	return uint32(len(text)), fuse.OK
}

func (k *kernel) GetXAttr(_ <-chan struct{}, h *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	value, err := k.tree.GetXattr(caller(h), nodeOf(h), name)
	return k.reply(dest, value, err)
}

func (k *kernel) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	names, err := k.tree.ListXattrs(caller(h), nodeOf(h))
	return k.reply(dest, names, err)
}

func (k *kernel) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return k.status(k.tree.SetXattr(caller(&in.InHeader), nodeOf(&in.InHeader), name, new(string(value)), in.Flags))
}

func (k *kernel) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return k.status(k.tree.SetXattr(caller(h), nodeOf(h), name, nil, 0))
}
