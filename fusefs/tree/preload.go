package tree

// maxPreload bounds what is wasted on a file that is opened and not read.
const maxPreload = 128 << 10

// Preloader is a client that can cache a file's content before it has asked for it.
type Preloader interface {
	// Preload calls read for the whole of a file, and keeps the bytes if that reports success.
	Preload(id ID, size int, read func(p []byte) bool)
}

// preload gives the client a small file that has just been opened, if its bytes are on the node. That saves the requests
// to read it, and the one for its access time that follows them. The file must not be open elsewhere: a writer would
// hold pages that the client needs for this, or have them overwritten with older bytes.
func (t *Tree) preload(n *node, client Preloader) {
	size := t.area.Stat(n.inode).Size
	if n.preloaded || size == 0 || size > maxPreload {
		return
	}
	n.preloaded, n.preloading = true, true
	t.mu.Unlock()
	client.Preload(n.id, int(size), func(p []byte) bool {
		count, err := t.area.Read(n.inode, p, 0, t.opts.Cache.Peek)
		return err == nil && count == len(p)
	})
	t.mu.Lock()
	n.preloading = false
	t.announce()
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
