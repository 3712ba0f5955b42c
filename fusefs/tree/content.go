package tree

import (
	"syscall"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxAwaitedPin is the size of the largest file for whose pin a change waits. A pin copies the object in the store,
	// which for a larger one would stall the system call.
	maxAwaitedPin = 64 << 20
	// A run waits for pinBurst pins in a row, and then for one in each pinEvery. The others are made in the background,
	// together, so that changing a whole tree does not take two round trips for each file.
	pinBurst = 8
	pinEvery = time.Second

	// maxPreload bounds what is wasted on a file that is opened and not read.
	maxPreload = 128 << 10
)

// content reads files, and makes sure of the stored versions on which operations depend.
//
// Another tool can replace an object at any time, and its bytes are then gone. So an operation first checks the version
// that it is about to use. If that is gone it fails with ESTALE, upon which the kernel looks the name up again and
// repeats the operation on the new version.
type content struct {
	mu     *dircache.Monitor
	nodes  *dircache.Table
	area   *staging.Area
	cache  *cache.Cache
	client *api.RunClient
	// pinsResetAt is when the run will have its whole pinBurst again.
	pinsResetAt time.Time
}

func gone(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeStale || code == api.CodeNotFound
}

// read fills as much of p as the file has at off. The tree must not be locked.
func (ct *content) read(n *node, p []byte, off int64) (int, error) {
	ctx := ct.mu.Context()
	for {
		var origin cache.Object
		count, err := ct.area.Read(n.Inode, p, off, func(o cache.Object, p []byte, off int64) error {
			origin = o
			if o.Size > cache.BlockSize {
				ct.cache.ReadAhead(ctx, &n.Cursor, o, off, int64(len(p)))
			}
			return ct.cache.ReadAt(ctx, o, p, off)
		})
		// If the run's own cut has replaced the version, the file now has another with the same bytes.
		if !gone(err) || !ct.area.Rebased(ctx, n.Inode, origin) {
			return count, err
		}
	}
}

// confirm fetches the start of a stored file that is being opened, which is all of a small one. It may unlock the tree.
func (ct *content) confirm(c Caller, n *node, flags int) error {
	origin := ct.area.Stat(n.Inode).Origin
	if origin.Size == 0 {
		return nil
	}
	return ct.checkVersion(c, n, func() error {
		if origin.Size <= cache.BlockSize || !Writes(flags) {
			_, err := ct.read(n, make([]byte, 1), 0)
			return err
		}
		// A writer of a large file may never need its first block, so one byte will do.
		first := api.Range{Source: api.Source{Path: origin.Path, Version: origin.Version}, Size: 1}
		err := ct.client.Read(ct.mu.Context(), []api.Range{first}, func(_ int, _ []byte, failure error) error { return failure })
		return ct.unlessRebased(n, origin, err)
	})
}

// pin has grantd keep a file's stored version, ahead of a change that keeps some of its bytes. If rewrite is set, the
// change is to the content, and a small file that is cached is copied to staging instead. It may unlock the tree.
func (ct *content) pin(c Caller, n *node, rewrite bool) error {
	origin, needed := ct.area.NeedsPin(n.Inode)
	if needed && rewrite {
		ct.mu.Unlock()
		err := ct.area.CopyUp(n.Inode)
		ct.mu.Lock()
		if err != nil {
			return err
		}
		origin, needed = ct.area.NeedsPin(n.Inode)
	}
	if !needed || origin.Size > maxAwaitedPin || !ct.mayAwaitPin() {
		return nil
	}
	return ct.checkVersion(c, n, func() error {
		err := ct.client.Pin(ct.mu.Context(), []api.Source{{Path: origin.Path, Version: origin.Version}})
		if err == nil {
			ct.area.Pinned(n.Inode, origin)
		}
		return ct.unlessRebased(n, origin, err)
	})
}

func (ct *content) mayAwaitPin() bool {
	used := max(0, time.Until(ct.pinsResetAt))
	if used >= pinBurst*pinEvery {
		return false
	}
	ct.pinsResetAt = time.Now().Add(used + pinEvery)
	return true
}

// unlessRebased returns err, unless it is about a version that the run's own cut has replaced.
func (ct *content) unlessRebased(n *node, origin cache.Object, err error) error {
	if gone(err) && ct.area.Rebased(ct.mu.Context(), n.Inode, origin) {
		return nil
	}
	return err
}

// checkVersion unlocks the tree while request finds out whether n's version is still there. A store that is slow or away
// does not keep the operation waiting, or make it fail.
func (ct *content) checkVersion(c Caller, n *node, request func() error) error {
	var done bool
	var failure error
	go func() {
		err := request()
		ct.mu.Lock()
		defer ct.mu.Unlock()
		done, failure = true, err
		ct.mu.Broadcast()
	}()
	for began := time.Now(); !done && time.Since(began) < dircache.SlowAfter || n.Preloading; {
		if err := ct.mu.Wait(c); err != nil {
			return err
		}
	}
	if !gone(failure) {
		return nil
	}
	ct.nodes.MarkGone(n)
	return syscall.ESTALE
}

// Preloader is a client that can cache a file's content before it has asked for it.
type Preloader interface {
	// Preload may call read for the whole of a file, and keeps the bytes if that reports success.
	Preload(id ID, size int, read func(p []byte) bool)
}

// preload gives the client a small file that is being opened for reading, if its bytes are on the node, and reports
// whether it has ever done so. That saves the requests to read it, and the one for its access time that follows them. It
// may unlock the tree.
//
// The file must not be open elsewhere: a writer would lock pages that the client needs for this, or have them
// overwritten with older bytes.
func (ct *content) preload(n *node, flags int, client Preloader) bool {
	st := ct.area.Stat(n.Inode)
	if n.Preloaded || st.Opens > 0 || st.Size == 0 || st.Size > maxPreload || Writes(flags) || flags&syscall.O_DIRECT != 0 {
		return n.Preloaded
	}
	n.Preloading = true
	ct.mu.Unlock()
	var loaded bool
	client.Preload(n.ID, int(st.Size), func(p []byte) bool {
		count, err := ct.area.Read(n.Inode, p, 0, ct.cache.Peek)
		loaded = err == nil && count == len(p)
		return loaded
	})
	ct.mu.Lock()
	n.Preloaded, n.Preloading = loaded, false
	ct.mu.Broadcast()
	return loaded
}
