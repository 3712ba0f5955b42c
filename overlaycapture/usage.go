package overlaycapture

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// nameCost is what a name counts for at least, so that empty files cannot use up a disk's inodes for free.
	nameCost = 256
	// usageDepth is as deep as a path can name, and bounds the directories that Usage has open.
	usageDepth = unix.PathMax / 2
)

// ErrTooDeep means that an upper directory cannot be measured.
var ErrTooDeep = fmt.Errorf("it has directories more than %d deep", usageDepth)

// Usage returns the bytes of disk that an upper directory takes. The overlay may be in use.
func Usage(upper string) (int64, error) {
	dir, err := os.OpenFile(upper, unix.O_DIRECTORY, 0)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	m := usage{linked: map[uint64]bool{}}
	err = m.dir(dir, 0)
	return m.bytes, err
}

type usage struct {
	bytes int64
	// linked holds the files with several names that have been counted.
	linked map[uint64]bool
}

func (m *usage) dir(dir *os.File, depth int) error {
	if depth > usageDepth {
		return ErrTooDeep
	}
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) { // it may have been removed
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := m.name(dir, name, depth); err != nil {
				return err
			}
		}
	}
}

func (m *usage) name(dir *os.File, name string, depth int) error {
	n, err := lstat(dir, name)
	if n == nil {
		return err
	}
	if m.linked[n.Ino] {
		n.Blocks = 0
	} else if n.Nlink > 1 && !n.isDir() {
		m.linked[n.Ino] = true
	}
	m.bytes += max(n.Blocks*512, nameCost)
	if !n.isDir() {
		return nil
	}
	sub, err := openBeneath(dir, name, unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) { // it has been replaced
		return nil
	} else if err != nil {
		return err
	}
	defer sub.Close()
	return m.dir(sub, depth+1)
}
