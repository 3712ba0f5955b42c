package staging

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/grantfs/grantfs/fusefs/cache"
)

const (
	// backingPrefix and the inode's id make the name of a backing file. It is part of the format on disk.
	backingPrefix = "backing"
	// A backing file costs as much as a few round trips, so a program that makes many files gets one for few of them.
	backingBurst, backingsPerSecond = 16, 100
	maxBackings                     = 32
	// With less room than minRoom, each write comes to the mount, which refuses exactly the one that does not fit.
	minRoom = 1 << 30
	// Passed-through writes are refused once less than refuseBelow is left of the quota. To see that in time, the files are
	// polled before a writer at fastestWriter bytes a second could have used the rest.
	refuseBelow   = 32 << 20
	fastestWriter = 8 << 30
	minPoll       = time.Millisecond
	maxPoll       = 200 * time.Millisecond
)

// Kernel can read and write a file on the node's disk for a program, with no request to the mount.
type Kernel interface {
	OpenBacking(fd int) (id int32, err error)
	CloseBacking(id int32)
}

// passthrough decides which inodes have a backing, and for how long. Area.mu guards it.
type passthrough struct {
	area     *Area
	backings map[*Inode]*backing
	pace     *rate.Limiter
	// unsupported is set once the kernel or the disk has turned out to lack something.
	unsupported bool
	timer       *time.Timer
	// pause is the longest time until the next poll. It doubles from minPoll after each release.
	pause time.Duration
}

// backingOpens describes how the kernel has a backing. Area.mu guards it.
type backingOpens struct {
	kernel Kernel
	id     int32
	// maps is set if a program could have mapped the file. With mapsShared it could write that way too, so the backing
	// counts as a writer for as long as it lasts.
	maps, mapsShared bool
}

// PassThrough follows the Acquire of an open with these flags. It returns the id of the backing file that the kernel must
// use for it, or 0. The kernel wants the same for all that are open at once.
func (a *Area) PassThrough(in *Inode, flags int, kernel Kernel) int32 {
	pt := &a.passthrough
	a.mu.Lock()
	wanted := pt.wanted(in, flags)
	a.unlock()
	if wanted || flags&unix.O_ACCMODE == unix.O_RDWR && a.backingOf(in) != nil { // collect reads mapsShared
		defer a.lockContent(in)()
	}
	if wanted {
		pt.attach(in, kernel)
	}
	a.mu.Lock()
	defer a.unlock()
	b := pt.backings[in]
	if b == nil {
		return 0
	}
	b.maps = b.maps || flags&unix.O_ACCMODE != unix.O_WRONLY
	if flags&unix.O_ACCMODE == unix.O_RDWR && !b.mapsShared {
		b.mapsShared = true
		in.writers++
		a.writers++
	}
	return b.id
}

// NeedsRequests reports whether I/O with these open flags must come to the mount. The kernel would make a write durable
// only in the backing file, want it aligned, or go on appending after fcntl has cleared the flag.
func NeedsRequests(flags int) bool { return flags&(unix.O_DSYNC|unix.O_DIRECT|unix.O_APPEND) != 0 }

// wanted picks files that are written from their start, as logs and output are. It leaves out those that are also read,
// as databases are, because a cut cannot see msync or keep writes off the bytes of their last fsync.
func (pt *passthrough) wanted(in *Inode, flags int) bool {
	mode := flags & unix.O_ACCMODE
	return (mode == unix.O_WRONLY || mode == unix.O_RDWR && in.local) && !NeedsRequests(flags) && !pt.unsupported &&
		in.opens == 1 && pt.backings[in] == nil && len(pt.backings) < maxBackings &&
		in.Size <= headSize && !in.needsOrigin() && !in.Damaged && pt.pace.Allow()
}

// attach gives an inode a backing if it can. The caller has locked its content.
func (pt *passthrough) attach(in *Inode, kernel Kernel) {
	a := pt.area
	if _, free, err := a.Space(); err != nil || free < minRoom {
		return
	}
	name := filepath.Join(a.dir, backingPrefix+strconv.FormatUint(in.id, 10))
	fd, err := unix.Open(name+nextSuffix, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return
	}
	b := &backing{area: a, in: in, file: backingFile{File: os.NewFile(uintptr(fd), name)}, backingOpens: backingOpens{kernel: kernel}}
	supported, err := b.open()
	a.mu.Lock()
	defer a.unlock()
	pt.unsupported = !supported
	var paths []record // a recovery must know them, since the file can change with no record
	for _, s := range in.slots {
		paths = append(paths, record{in: in, Slot: new(s.slotState)})
	}
	if err != nil || in.opens > 1 || a.commit(paths) != nil { // another open may have been answered without it
		a.later(b.remove)
		return
	}
	pt.backings[in] = b
	if len(pt.backings) == 1 {
		pt.pause = maxPoll
		pt.schedule()
	}
}

// open fills a new backing file, gives it the name under which a recovery trusts it, and tells the kernel of it.
func (b *backing) open() (supported bool, err error) {
	var disk unix.Statfs_t
	err = control(b.file.File, func(fd int) error { return unix.Fstatfs(fd, &disk) })
	if err != nil || disk.Type != unix.EXT4_SUPER_MAGIC || b.file.inUse() {
		return false, errors.ErrUnsupported
	}
	b.head = make([]byte, b.area.Stat(b.in).Size)
	_, err = b.area.Read(b.in, b.head, 0, func(cache.Object, []byte, int64) error { return fs.ErrNotExist })
	if err == nil {
		_, err = b.file.WriteAt(b.head, 0)
	}
	if err == nil {
		err = b.file.markClean(false)
	}
	if err == nil {
		err = unix.Rename(b.file.Name()+nextSuffix, b.file.Name())
	}
	if err != nil {
		return true, err
	}
	err = control(b.file.File, func(fd int) (err error) {
		b.id, err = b.kernel.OpenBacking(fd)
		return err
	})
	return err == nil, err
}

// close leaves the file for a recovery.
func (b *backing) close() {
	if b.id != 0 {
		b.kernel.CloseBacking(b.id)
	}
	_ = b.file.refuse(false) // a recovery tries again
	_ = b.file.Close()       // any failure that matters was reported by an fsync
}

func (b *backing) remove() {
	b.close()
	_ = os.Remove(b.file.Name()) // only space is at stake
}

// update collects a file's changes, and ends its backing if the kernel has no more use for it or force is set. Otherwise
// it refuses writes for as long as they could not be staged.
func (pt *passthrough) update(in *Inode, force bool) {
	a := pt.area
	if a.backingOf(in) == nil {
		return
	}
	defer a.lockContent(in)()
	a.mu.Lock()
	b := pt.backings[in]
	ends := b != nil && (force || in.opens == 0 && (!b.maps || !b.file.inUse()))
	a.unlock()
	if b == nil {
		return
	}
	err := b.collect()
	a.mu.Lock()
	// An open that has come meanwhile may have been given the backing, or be about to.
	ends = ends && (force || in.opens == 0 && b.unchanged())
	if ends {
		delete(pt.backings, in)
	}
	full := a.left() < refuseBelow
	a.unlock()
	if !ends {
		_ = b.file.refuse(err != nil || full) // a run that goes on past its disk is stopped
		return
	}
	b.remove()
	if b.shared != nil {
		b.sum()
		a.done(in, b.shared)
	}
	if b.mapsShared {
		_ = a.release(in, true) // the file stays counted as open, which is the safe side
	}
}

// unchanged reports whether nobody has used the file since it was collected.
func (b *backing) unchanged() bool {
	st, err := b.file.stat()
	return err != nil || st.Mtim == clean && (!b.maps || !b.file.inUse())
}

// released follows the release of a descriptor. The kernel may close the backing file a moment later.
func (pt *passthrough) released(in *Inode) {
	pt.update(in, false)
	pt.area.mu.Lock()
	defer pt.area.unlock()
	if pt.backings[in] != nil && in.opens == 0 {
		pt.pause = minPoll
		pt.schedule()
	}
}

func (pt *passthrough) schedule() {
	untilFull := time.Duration(float64(pt.area.left()) / fastestWriter * float64(time.Second))
	if pt.area.left() < refuseBelow { // writes are being refused
		untilFull = maxPoll
	}
	delay := max(minPoll, min(pt.pause, untilFull))
	if pt.timer == nil {
		pt.timer = time.AfterFunc(delay, pt.poll)
	} else {
		pt.timer.Reset(delay)
	}
}

func (pt *passthrough) poll() {
	a := pt.area
	a.mu.Lock()
	inodes := slices.Collect(maps.Keys(pt.backings))
	a.unlock()
	for _, in := range inodes {
		pt.update(in, false)
	}
	a.mu.Lock()
	defer a.unlock()
	if len(pt.backings) > 0 {
		pt.pause = min(2*pt.pause, maxPoll)
		pt.schedule()
	}
}

// collectAll begins a cut. It unlocks the area.
func (pt *passthrough) collectAll() {
	backings := slices.Collect(maps.Values(pt.backings))
	pt.area.unlock()
	defer pt.area.mu.Lock()
	for _, b := range backings {
		_ = b.collect() // the cut holds a damaged file
	}
}

// unshareFor takes out of programs' reach the bytes that a cut of that kind may take. It unlocks the area, so it looks
// again after each copy.
func (pt *passthrough) unshareFor(kind Kind) error {
	for {
		var next *backing
		for in, b := range pt.backings {
			if b.shared != nil && !in.local && (kind != Timed || in.checkpoint != nil || pt.area.planner().holdReason(in, kind) == "") {
				next = b
			}
		}
		if next == nil {
			return nil
		}
		pt.area.unlock()
		err := next.unshare()
		pt.area.mu.Lock()
		if err != nil {
			return err
		}
	}
}

// closeAll ends all backings as the area closes.
func (pt *passthrough) closeAll() {
	for _, b := range pt.backings {
		b.close()
	}
	clear(pt.backings)
}

// collectBackings stages what programs wrote to the backing files of an earlier process since it last looked. After a
// reboot, nothing is known of those bytes.
func (rc recovery) collectBackings(inodes map[uint64]*Inode, rebooted bool) error {
	names, err := os.ReadDir(rc.area.dir)
	for _, name := range names {
		number, isBacking := strings.CutPrefix(name.Name(), backingPrefix)
		id, _ := strconv.ParseUint(number, 10, 64)
		if !isBacking {
			continue
		}
		file, err := os.Open(filepath.Join(rc.area.dir, name.Name()))
		if err != nil {
			return err
		}
		b := &backing{area: rc.area, in: inodes[id], file: backingFile{File: file, refusing: true}}
		_ = b.file.refuse(false) // it fails where nobody could have set the flag
		b.file.refusing = false
		if b.in != nil && !rebooted {
			st, err := b.file.stat()
			b.unstaged = err == nil && st.Size != b.in.Size // it died while it was collecting
			b.in.writers++                                  // whoever wrote had not closed the file
			_ = b.collect()
			b.in.writers--
		}
		b.remove()
		if b.shared != nil {
			rc.area.done(b.in, b.shared)
		}
	}
	return err
}
