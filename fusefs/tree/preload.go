package tree

import "syscall"

// maxPreload bounds what is wasted on a file that is opened and not read.
const maxPreload = 128 << 10

// Preloader is a client that can cache a file's content before it has asked for it.
type Preloader interface {
	// Preload may call read for the whole of a file, and keeps the bytes if that reports success.
	Preload(id ID, size int, read func(p []byte) bool)
}

// preload gives the client a small file that is being opened for reading, if its bytes are on the node, and reports
// whether it has ever done so. That saves the requests to read it, and the one for its access time that follows them. The
// file must not be open elsewhere: a writer would hold pages that the client needs for this, or have them overwritten with
// older bytes.
func (t *Tree) preload(n *node, flags int, client Preloader) bool {
	st := t.area.Stat(n.inode)
	if n.preloaded || st.Opens > 0 || st.Size == 0 || st.Size > maxPreload || Writes(flags) || flags&syscall.O_DIRECT != 0 {
		return n.preloaded
	}
	n.preloading = true
	t.mu.Unlock()
	var loaded bool
	client.Preload(n.id, int(st.Size), func(p []byte) bool {
		count, err := t.area.Read(n.inode, p, 0, t.opts.Cache.Peek)
		loaded = err == nil && count == len(p)
		return loaded
	})
	t.mu.Lock()
	n.preloaded, n.preloading = loaded, false
	t.announce()
	return loaded
}

// enterSteady is enter for an operation that may lead to a change of content, and so must not overlap a preload.
func (t *Tree) enterSteady(c Caller, id ID) (*node, error) {
	n, err := t.enter(c, id)
	for err == nil && n.preloading {
		if err = t.wait(c); err != nil {
			t.mu.Unlock()
		}
	}
	return n, err
}
