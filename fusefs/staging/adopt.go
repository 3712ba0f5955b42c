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

// adopt has published files moved into the cache once the area is unlocked. Small ones must be copied, which only their
// users wait for. Whatever fails is fetched when it is needed.
func (a *Area) adopt(adoptions []adoption) {
	if len(adoptions) == 0 {
		return
	}
	done := make(chan struct{})
	for _, f := range adoptions {
		f.inode.adopted = done
	}
	a.trash = append(a.trash, func() {
		small := a.moveLarge(adoptions)
		a.adopting.Go(func() {
			defer close(done)
			a.copySmall(small)
		})
	})
}

// awaitAdoption returns once the cache has what it will get of in. It unlocks the area meanwhile.
func (a *Area) awaitAdoption(in *Inode) {
	for done := in.adopted; done != nil; done = in.adopted {
		a.unlock()
		<-done
		if a.mu.Lock(); in.adopted == done {
			in.adopted = nil
		}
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
		a.done(f.inode, f.spool)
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
	a.mu.Lock()
	defer a.unlock()
	for _, f := range small {
		f.spool.users--
		a.tidy(f.inode)
	}
}
