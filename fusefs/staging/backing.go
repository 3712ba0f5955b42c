package staging

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// backingFile is a file on the node's disk that the kernel reads and writes for programs, without telling staging.
type backingFile struct {
	*os.File
	// refusing is set while the file is immutable, which on ext4 also fails writes through descriptors that are open.
	refusing bool
}

// immutableFlag is FS_IMMUTABLE_FL.
const immutableFlag = 0x10

// clean is the mtime of a backing file that has not been written since it was last looked at. Comparing real times would
// miss a write within the same tick of the kernel's clock.
var clean = unix.Timespec{Sec: 1}

// refuse makes writes fail with EPERM, or lets them succeed again.
func (f *backingFile) refuse(on bool) error {
	if f.refusing == on {
		return nil
	}
	err := control(f.File, func(fd int) error {
		flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
		if err != nil {
			return err
		}
		flags &^= immutableFlag
		if on {
			flags |= immutableFlag
		}
		return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags))
	})
	if err == nil {
		f.refusing = on
	}
	return err
}

// change calls do at a time when the file can be changed.
func (f *backingFile) change(do func() error) error {
	was := f.refusing
	if err := f.refuse(false); err != nil {
		return err
	}
	err := do()
	_ = f.refuse(was) // the next poll tries again
	return err
}

func (f *backingFile) stat() (st unix.Stat_t, err error) {
	err = control(f.File, func(fd int) error { return unix.Fstat(fd, &st) })
	return st, err
}

// markClean waits for writes that are under way. Any later one changes the mtime, as does a later store to a mapping if
// mapped is set.
func (f *backingFile) markClean(mapped bool) error {
	return control(f.File, func(fd int) error {
		err := unix.UtimesNanoAt(fd, "", []unix.Timespec{{Nsec: unix.UTIME_OMIT}, clean}, unix.AT_EMPTY_PATH)
		if err != nil || !mapped {
			return err
		}
		// Only the first store to a page that has been written back changes the mtime.
		return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	})
}

// inUse reports whether the kernel has the file open for a program. A mapping keeps it so after FUSE's last release.
func (f *backingFile) inUse() bool {
	return control(f.File, func(fd int) error {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
			return err
		}
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}) != nil
}

// data returns the stretches from off to end that are not holes. They name no spool yet.
func (f *backingFile) data(off, end int64) (stretches []extent, err error) {
	for off < end {
		from, err := f.Seek(off, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && from >= end {
			break
		} else if err != nil {
			return nil, err
		}
		off, err = f.Seek(from, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		stretches = append(stretches, extent{Off: from, Len: min(off, end) - from})
	}
	return stretches, nil
}

// duplicate returns another descriptor for the same open file, which inUse does not count.
func (f *backingFile) duplicate() (copied *os.File, err error) {
	err = control(f.File, func(fd int) error {
		other, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			copied = os.NewFile(uintptr(other), f.Name())
		}
		return err
	})
	return copied, err
}

// copyTo gives another file this one's bytes from off to end, and its holes.
func (f *backingFile) copyTo(to *os.File, off, end int64) error {
	stretches, err := f.data(off, end)
	for _, e := range stretches {
		_, err = f.Seek(e.Off, io.SeekStart)
		if err == nil {
			_, err = to.Seek(e.Off, io.SeekStart)
		}
		if err == nil {
			_, err = io.CopyN(to, f.File, e.Len)
		}
		if err != nil {
			break
		}
	}
	return err
}
