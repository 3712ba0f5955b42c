package staging

import (
	"sync"

	"github.com/grantfs/grantfs/fusefs/cache"
)

// cacheMover puts published files into the cache, so that the run and later ones need not download them.
type cacheMover struct {
	area    *Area
	copying sync.WaitGroup
}

// cacheMove is a published version whose bytes are all in one spool. The spool counts it as a user.
type cacheMove struct {
	version cache.Object
	inode   *Inode
	spool   *spool
}

// moveToCache has the files moved once the area is unlocked. Small ones lie in slabs and must be copied, in the background;
// until then they are read from their spools. Whatever fails is fetched when it is needed.
func (cm *cacheMover) moveToCache(moves []cacheMove) {
	if len(moves) == 0 {
		return
	}
	for _, f := range moves {
		f.spool.users++
		f.inode.originSpool = f.spool
	}
	cm.area.later(func() {
		small := cm.moveLarge(moves)
		cm.copying.Go(func() { cm.copySmall(small) })
	})
}

// finishMoves ends the moves' use of their spools.
func (cm *cacheMover) finishMoves(moves ...cacheMove) {
	cm.area.mu.Lock()
	defer cm.area.unlock()
	for _, f := range moves {
		f.spool.users--
		if f.inode.originSpool == f.spool {
			f.inode.originSpool = nil
		}
		cm.area.releaseSpools(f.inode)
	}
}

// moveLarge renames into the cache the files that reach past their heads, and returns the others.
func (cm *cacheMover) moveLarge(moves []cacheMove) []cacheMove {
	small := moves[:0]
	buffer := make([]byte, headSize)
	for _, f := range moves {
		if f.version.Size <= headSize {
			small = append(small, f)
			continue
		}
		_ = cm.area.reading(f.inode, f.spool, f.version.Size, func() (err error) {
			_, err = f.spool.ReadAt(buffer, 0)
			if err == nil {
				_, err = f.spool.tail.WriteAt(buffer, 0) // which makes the tail the whole file
			}
			if err == nil {
				cm.area.opts.Cache.MoveIn(f.version, cm.area.spools.tailPath(f.spool.id))
			}
			return err
		})
		cm.finishMoves(f)
	}
	return small
}

func (cm *cacheMover) copySmall(small []cacheMove) {
	buffer := make([]byte, headSize)
	for _, f := range small {
		data := buffer[:f.version.Size]
		if _, err := f.spool.ReadAt(data, 0); err == nil && cm.area.opts.Cache.Put(f.version, data) != nil {
			break // the disk is full
		}
	}
	cm.finishMoves(small...)
}
