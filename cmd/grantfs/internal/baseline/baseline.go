// Package baseline stores what a local folder and a directory of a workspace held when a transfer last found or made
// them equal. Against that, the next transfer can tell which side has changed.
package baseline

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	header  = "grantfs-baseline %d %x\n"
	version = 1
	// retention is how long a baseline outlasts its last use. Without one a transfer only has more to ask about.
	retention = 180 * 24 * time.Hour
)

// Errors of Open and Load.
var (
	ErrBusy    = errors.New("another import or export between the two is under way")
	ErrDamaged = errors.New("it is damaged")
)

// Key says which two places a baseline is for.
type Key struct {
	// Folder is absolute, and has no links in it.
	Folder string
	// Store identifies the S3 service, and URL the directory in it.
	Store, URL string
	// Fork is an id, since a name can be used again. It is empty for the workspace itself.
	Fork string
}

// ID returns a name for the key that is safe in a path.
func (k Key) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", k.Folder, k.Store, k.URL, k.Fork))
	return fmt.Sprintf("%x", sum[:16])
}

// Stamp is what shows, without its content, whether a file, link or directory has changed.
type Stamp struct {
	Mode        uint32
	Size, Mtime int64
	Target      string
	// Ctime and Ino are for the folder's side, and Version for the workspace's.
	Ctime   int64
	Ino     uint64
	Version string
}

// LocalStamp returns the stamp of an entry of the folder.
func LocalStamp(e *api.Entry) Stamp {
	return Stamp{Mode: e.Mode, Size: e.Size, Mtime: e.Mtime, Target: e.Target, Ctime: e.Ctime, Ino: e.Ino}
}

// RemoteStamp returns the stamp of an entry of the workspace.
func RemoteStamp(e *api.Entry) Stamp {
	return Stamp{Mode: e.Mode, Size: e.Size, Mtime: e.Mtime, Target: e.Target, Version: e.Version}
}

// Record is one path that was equal on both sides.
type Record struct {
	// Path is relative to the folder.
	Path          string
	Local, Remote Stamp
	// Digest is that of the content, if it is known.
	Digest string
}

// Baseline is all that is remembered for a key.
type Baseline struct {
	Key Key
	// Identity tells the folder from a later one with the same name.
	Identity string
	Records  []Record
	// Sent has the files that an import sent and did not see published. They have no Remote.
	Sent []Record
	// Ignored has what git ignored at the last import. The value is true once an export has changed git's rules.
	Ignored map[string]bool
}

// File is the stored baseline of one key. It is locked until it is closed.
type File struct{ dir *os.File }

// Open locks the key's baseline below dir, and deletes those of other keys that have long been unused.
func Open(dir string, key Key) (*File, error) {
	own := filepath.Join(dir, key.ID())
	if err := os.MkdirAll(own, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chtimes(own, time.Time{}, time.Now()); err != nil {
		return nil, err
	}
	locked, err := os.Open(own)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(locked.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrBusy
		}
		return nil, errors.Join(err, locked.Close())
	}
	others, _ := os.ReadDir(dir) // the next transfer tries again
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > retention {
			_ = os.RemoveAll(filepath.Join(dir, other.Name()))
		}
	}
	return &File{locked}, nil
}

// Name returns the file's path.
func (f *File) Name() string { return filepath.Join(f.dir.Name(), "baseline") }

// Close releases the lock.
func (f *File) Close() error { return f.dir.Close() }

// Load returns the zero Baseline if none has been saved.
func (f *File) Load() (Baseline, error) {
	data, err := os.ReadFile(f.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return Baseline{}, nil
	} else if err != nil {
		return Baseline{}, err
	}
	r := bytes.NewBuffer(data)
	var found int
	var sum uint32
	_, err = fmt.Fscanf(r, header, &found, &sum)
	if found > version {
		return Baseline{}, fmt.Errorf("it has format %d, and this grantfs reads %d", found, version)
	}
	var b Baseline
	if err != nil || sum != crc32.ChecksumIEEE(r.Bytes()) || gob.NewDecoder(r).Decode(&b) != nil {
		return Baseline{}, ErrDamaged
	}
	return b, nil
}

// Save replaces the baseline in one step. It does not wait for the disk, since one that a power cut damages or takes back
// loses nothing.
func (f *File) Save(b Baseline) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(b); err != nil {
		return err
	}
	next := f.Name() + ".next"
	data := append(fmt.Appendf(nil, header, version, crc32.ChecksumIEEE(body.Bytes())), body.Bytes()...)
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	return os.Rename(next, f.Name())
}
