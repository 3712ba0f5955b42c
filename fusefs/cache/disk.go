// Package cache keeps stored versions of files on the node's disk, and fetches what is missing.
package cache

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// usageFile holds the bytes in use as all the node's processes have counted them, under flock.
	usageFile = "usage"
	// entryOverhead makes small entries count for the disk block that they take.
	entryOverhead = 4096
	// maxDirect is how many direct writes may wait for the disk. More mean that it is slower than the store, and they go
	// through the page cache so as not to hold the reader up.
	maxDirect = 4
)

// BootID names the present boot of this machine. What was written in another may not have reached the disk.
var BootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// disk is a directory of entries that all of a node's runs share. An entry's name determines its bytes, so writers
// need no lock, and a reader can trust whatever part of an entry is there.
type disk struct {
	dir       string
	limit     int64
	uncounted atomic.Int64
	direct    atomic.Int32 // writes under way
}

// openDisk uses a directory of its own for each boot, because entries are never synced.
func openDisk(root string, limit int64) (*disk, error) {
	boot, err := BootID()
	return &disk{dir: filepath.Join(root, boot), limit: limit}, err
}

// read reports whether it could fill p from an entry.
func (d *disk) read(name string, p []byte, off int64) bool {
	fd, err := unix.Open(d.dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	n, err := unix.Pread(fd, p, off)
	return err == nil && n == len(p)
}

func (d *disk) has(name string, size int64) bool { return hasSize(d.dir+"/"+name, size) }

func hasSize(file string, size int64) bool {
	var st unix.Stat_t
	return unix.Stat(file, &st) == nil && st.Size == size
}

// write makes an entry. If direct is set, data is aligned for O_DIRECT and goes around the page cache, where the mount
// has the same bytes already.
func (d *disk) write(name string, data []byte, direct bool) error {
	var fd int
	err := d.create(func() (err error) {
		fd, err = unix.Open(d.dir+"/"+name, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if direct {
		defer d.direct.Add(-1)
		if d.direct.Add(1) <= maxDirect {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT) // not every file system has it
		}
	}
	if n, err := unix.Write(fd, data); err != nil || n < len(data) {
		return cmp.Or(err, io.ErrShortWrite)
	}
	return d.added(int64(len(data)))
}

// moveIn turns a file into an entry, unless it would push out most of the others.
func (d *disk) moveIn(name, file string, size int64) {
	if size <= d.limit/2 && hasSize(file, size) && d.create(func() error { return unix.Rename(file, d.dir+"/"+name) }) == nil {
		_ = d.added(size) // the next eviction counts afresh
	}
}

// create calls f, which makes a name in the directory.
func (d *disk) create(f func() error) error {
	err := f()
	if errors.Is(err, fs.ErrNotExist) { // the first entry of this boot, or someone emptied the cache
		err = d.prepare()
		if err == nil {
			err = f()
		}
	}
	return err
}

// added counts a new entry. The shared total is updated only for each 32nd of the limit, to keep its lock uncontended.
func (d *disk) added(size int64) error {
	if d.uncounted.Add(size+entryOverhead) > d.limit/32 {
		return d.count()
	}
	return nil
}

// prepare creates this boot's directory and removes those of earlier boots.
func (d *disk) prepare() error {
	root := filepath.Dir(d.dir)
	boots, _ := os.ReadDir(root) // absent until first use
	for _, boot := range boots {
		if old := filepath.Join(root, boot.Name()); old != d.dir && len(old) == len(d.dir) {
			go os.RemoveAll(old)
		}
	}
	return os.MkdirAll(d.dir, 0o700)
}

// count adds this process's entries to the shared total, and evicts if that passes the limit. Eviction reads the whole
// directory, so it frees a quarter at a time.
func (d *disk) count() error {
	added := d.uncounted.Swap(0)
	if added == 0 {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(d.dir, usageFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	var used int64
	if err := binary.Read(file, binary.BigEndian, &used); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	used += added
	if used > d.limit {
		used, err = d.evict(d.limit / 4 * 3)
		if err != nil {
			return err
		}
	}
	return binary.Write(io.NewOffsetWriter(file, 0), binary.BigEndian, used)
}

// evict removes the entries that were used longest ago until at most keep bytes are left, and returns how many are.
func (d *disk) evict(keep int64) (int64, error) {
	type entry struct {
		path       string
		size, used int64
	}
	names, err := os.ReadDir(d.dir)
	if err != nil {
		return 0, err
	}
	var entries []entry
	var total int64
	for _, name := range names {
		var st unix.Stat_t
		path := filepath.Join(d.dir, name.Name())
		if name.Name() != usageFile && unix.Stat(path, &st) == nil {
			share := (st.Size + entryOverhead) / max(1, int64(st.Nlink)) // a file with several names counts once
			entries = append(entries, entry{path, share, max(st.Atim.Nano(), st.Ctim.Nano())})
			total += share
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.used, b.used) })
	for _, e := range entries {
		if total <= keep {
			break
		}
		if unix.Unlink(e.path) == nil {
			total -= e.size
		}
	}
	return total, nil
}
