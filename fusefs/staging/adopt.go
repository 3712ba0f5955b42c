package staging

import (
	"github.com/grantfs/grantfs/fusefs/cache"
)

// adoption is a published version whose bytes are all in one spool. The spool counts it as a user.
type adoption struct {
	version cache.Object
	inode   *Inode
	spool   *spool
}

// adopt has published files moved into the cache once the area is unlocked. Small ones must be copied, which nobody waits
// for. Whatever fails is fetched when it is needed.
func (a *Area) adopt(adoptions []adoption) {
	if len(adoptions) == 0 {
		return
	}
	for _, f := range adoptions {
		f.spool.users++
		f.inode.originSpool = f.spool
	}
	a.trash = append(a.trash, func() {
		small := a.moveLarge(adoptions)
		a.adopting.Go(func() { a.copySmall(small) })
	})
}

// adopted lets go of the spools.
func (a *Area) adopted(adoptions ...adoption) {
	a.mu.Lock()
	defer a.unlock()
	for _, f := range adoptions {
		if f.spool.users--; f.inode.originSpool == f.spool {
			f.inode.originSpool = nil
		}
		a.tidy(f.inode)
	}
}

// moveLarge returns the others.
func (a *Area) moveLarge(adoptions []adoption) []adoption {
	small := adoptions[:0]
	buffer := make([]byte, headSize)
	for _, f := range adoptions {
		if f.version.Size <= headSize {
			small = append(small, f)
			continue
		}
		_ = a.reading(f.inode, f.spool, f.version.Size, func() (err error) {
			if _, err = f.spool.ReadAt(buffer, 0); err == nil {
				_, err = f.spool.tail.WriteAt(buffer, 0) // which makes the tail the whole file
			}
			if err == nil {
				a.opts.Cache.Adopt(f.version, a.tailPath(f.spool.id))
			}
			return err
		})
		a.adopted(f)
	}
	return small
}

func (a *Area) copySmall(small []adoption) {
	buffer := make([]byte, headSize)
	a.opts.Cache.KeepAll(func(yield func(cache.Object, []byte) bool) {
		for _, f := range small {
			data := buffer[:f.version.Size]
			if _, err := f.spool.ReadAt(data, 0); err == nil && !yield(f.version, data) {
				return
			}
		}
	})
	a.adopted(small...)
}
