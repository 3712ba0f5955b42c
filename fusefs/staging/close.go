package staging

// A file is closed when the kernel releases its last descriptor. But close(2) does not wait for FUSE's RELEASE, and the
// death of this process would lose it. close(2) does wait for FLUSH, which however comes for every duplicate of a
// descriptor. So a FLUSH marks the file as closed only until there is a sign that it is still open.

// closes is what the descriptors of an open file have shown.
type closes struct {
	// written is set once bytes have been written. Shells close a duplicate before that.
	written bool
	// owner identifies the process that closed one last.
	owner uint64
	// unreliable is set once the file has been used after a close.
	unreliable bool
}

// Acquire notes that the file has been opened.
func (a *Area) Acquire(in *Inode, write bool) {
	a.mu.Lock()
	defer a.unlock()
	in.opens++
	if write {
		in.writers++
		a.writers++
	}
}

// Closing notes that the process with that lock owner is closing a descriptor. It reports whether a recovery would now
// take the file for closed. If so, Release or StillOpen must follow soon.
func (a *Area) Closing(in *Inode, owner uint64) (bool, error) {
	a.mu.Lock()
	defer a.unlock()
	c := &in.closes
	if !c.written || in.writers != 1 {
		return false, nil
	}
	c.unreliable = c.unreliable || c.owner == owner
	c.owner = owner
	return !c.unreliable, a.setClosing(in, !c.unreliable)
}

// StillOpen undoes Closing.
func (a *Area) StillOpen(in *Inode) error {
	a.mu.Lock()
	defer a.unlock()
	return a.setClosing(in, false)
}

func (a *Area) setClosing(in *Inode, closing bool) error {
	if !in.Unclosed || in.Closing == closing {
		return nil
	}
	m := in.meta
	m.Closing = closing
	return a.commit([]record{{in: in, Meta: &m}})
}

// Release undoes Acquire. When the last writer goes, the file counts as closed.
func (a *Area) Release(in *Inode, write bool) error {
	a.mu.Lock()
	in.opens--
	backed := a.passthrough.backings[in] != nil
	a.unlock()
	if backed {
		a.passthrough.released(in)
	}
	return a.release(in, write)
}

func (a *Area) release(in *Inode, write bool) error {
	a.mu.Lock()
	defer a.unlock()
	defer a.releaseSpools(in)
	if write {
		in.writers--
		a.writers--
		a.keepSpoolOpen(in)
	}
	if in.writers > 0 {
		return nil
	}
	in.closes = closes{}
	if !in.Unclosed {
		return nil
	}
	m := in.meta
	m.Unclosed, m.Closing = false, false
	// A power cut cannot damage an empty file, so the checkpoint's space is freed.
	m.Synced = m.Synced || m.Size == 0 && in.checkpoint != nil
	return a.commit([]record{{in: in, Meta: &m}})
}

// Writing reports whether any file is open for writing.
func (a *Area) Writing() bool {
	a.mu.Lock()
	defer a.unlock()
	return a.writers > 0
}
