package spool

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/fair"
)

const (
	// Spools leave 1/keptPart of a disk free for the ledger, or keptFree if that is less.
	keptPart, keptFree = 8, 1 << 30
	// growth is the least by which a file's room grows, which saves most writes a look at the disk.
	growth = 1 << 20
)

// ErrNoRoom means that a tenant has used up its share of the disk.
var ErrNoRoom = &api.Error{
	Code: api.CodeUnavailable, Message: "grantd's disk has no room for the request's body",
	Hint: "state the body's length, or free some space in grantd's state directory",
}

// Disk is a directory for spools. A tenant may have as many bytes there as it leaves free.
type Disk struct {
	dir string

	mu    sync.Mutex
	taken map[fair.Tenant]int64
}

// NewDisk returns a disk with no spools.
func NewDisk(dir string) *Disk { return &Disk{dir: dir, taken: map[fair.Tenant]int64{}} }

func (d *Disk) take(t fair.Tenant, size int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.dir, &stat); err != nil {
		return err
	}
	free := int64(stat.Bavail)*stat.Bsize - min(int64(stat.Blocks)*stat.Bsize/keptPart, keptFree)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.taken[t]+size > free-size {
		return ErrNoRoom
	}
	d.taken[t] += size
	return nil
}

func (d *Disk) give(t fair.Tenant, size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.taken[t] -= size
	if d.taken[t] == 0 {
		delete(d.taken, t)
	}
}

// file is a spool: a file without a name, which exists from the first call of grow until close.
type file struct {
	disk   *Disk
	tenant fair.Tenant
	*os.File
	room int64
}

// grow makes room for size bytes in all.
func (f *file) grow(size int64) error {
	if size <= f.room {
		return nil
	}
	more := max(size-f.room, growth)
	if err := f.disk.take(f.tenant, more); err != nil {
		return err
	}
	if f.File == nil {
		created, err := os.CreateTemp(f.disk.dir, "spool")
		if err == nil {
			f.File, err = created, os.Remove(created.Name())
		}
		if err != nil {
			f.disk.give(f.tenant, more)
			f.close()
			return err
		}
	}
	f.room += more
	return nil
}

// store writes data at an offset, for which it makes room.
func (f *file) store(data []byte, offset int64) error {
	if len(data) == 0 {
		return nil
	}
	if err := f.grow(offset + int64(len(data))); err != nil {
		return err
	}
	_, err := f.WriteAt(data, offset)
	if errors.Is(err, unix.ENOSPC) {
		return ErrNoRoom
	}
	return err
}

func (f *file) close() {
	if f.File != nil {
		_ = f.Close() // it has no name, and nothing in it is needed
		f.disk.give(f.tenant, f.room)
	}
	f.File, f.room = nil, 0
}
