// Package fusefs connects a workspace tree to the kernel.
package fusefs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Type is the file system type that mount tables show.
const Type = "fuse." + name

const (
	name    = "grantfs"
	maxIO   = 1 << 20
	maxAsks = 64 // background requests in flight
)

// Options say how to mount.
type Options struct {
	// Source is what mount tables show as the device.
	Source string
	// AllowOther admits users other than the one who mounts. It needs root.
	AllowOther bool
	// ReadOnly has the kernel refuse changes, so that they never reach the tree or its log.
	ReadOnly bool
	NoExec   bool
	// NoFollow shows symbolic links, and does not follow them.
	NoFollow bool
}

// Mounted is a mount that is being served.
type Mounted struct {
	dir  string
	done chan struct{}
}

// Mount serves t at dir, directly for root and through fusermount for others. The serving process must never use its
// own mount: if it were killed in the middle of that, it would wait for itself for ever.
func Mount(dir string, t *tree.Tree, o Options) (*Mounted, error) {
	opts := &fuse.MountOptions{
		Name: name, FsName: o.Source,
		MaxWrite: maxIO, MaxBackground: maxAsks,
		DisableXAttrs: true, DisableSplice: true, EnableSymlinkCaching: true,
		// A node's bytes change only through the kernel, so its page cache stays good whatever the mtime does.
		ExplicitDataCacheControl: true,
		ExtraCapabilities:        fuse.CAP_ATOMIC_O_TRUNC,
		DisabledCapabilities:     fuse.CAP_PASSTHROUGH,
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME)
	for _, option := range []struct {
		set  bool
		name string
		flag uintptr
	}{{o.ReadOnly, "ro", unix.MS_RDONLY}, {o.NoExec, "noexec", unix.MS_NOEXEC}} {
		if option.set {
			opts.Options, flags = append(opts.Options, option.name), flags|option.flag
		}
	}
	k := &kernel{RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: t}
	at := dir
	if os.Geteuid() == 0 {
		if o.NoFollow {
			flags |= unix.MS_NOSYMFOLLOW
		}
		fd, err := mountDirect(dir, flags, o)
		if err != nil {
			return nil, fmt.Errorf("cannot mount %s: %w", dir, err)
		}
		at = "/dev/fd/" + strconv.Itoa(fd)
	} else if o.NoFollow {
		// fusermount cannot set nosymfollow. No directory has an entry with the reserved name, so such a link leads nowhere.
		k.linkPrefix, opts.EnableSymlinkCaching = grant.Reserved+"/not-followed/", false
	}
	server, err := fuse.NewServer(k, at, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot mount %s: %w", dir, err)
	}
	t.Observe(observer{server})
	m := &Mounted{dir: dir, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		server.Serve()
	}()
	widenReadAhead(dir)
	return m, nil
}

// mountDirect exists because go-fuse would open the device without O_CLOEXEC, and so hand it to the sandbox.
func mountDirect(dir string, flags uintptr, o Options) (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("/dev/fuse: %w", err)
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,max_read=%d", fd, unix.S_IFDIR, os.Getegid(), maxIO)
	if o.AllowOther {
		data += ",allow_other"
	}
	if err := unix.Mount(o.Source, dir, Type, flags, data); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// widenReadAhead lets the kernel read this mount in the largest requests. Only root may; others get 128 KiB.
func widenReadAhead(dir string) {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, 0, &st) == nil {
		knob := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", st.Dev_major, st.Dev_minor)
		_ = os.WriteFile(knob, []byte(strconv.Itoa(maxIO>>10)), 0)
	}
}

// Done is closed when the mount is gone, whoever unmounted it.
func (m *Mounted) Done() <-chan struct{} { return m.done }

// Unmount detaches the mount, and does not wait for processes that still use it.
func (m *Mounted) Unmount() error {
	select {
	case <-m.done:
		return nil
	default:
		return Detach(m.dir)
	}
}

// Detach removes the mount at dir, whether or not its server lives. If root calls it, those who still use the mount get
// errors from then on.
func Detach(dir string) error {
	if os.Geteuid() != 0 {
		if out, err := exec.Command("fusermount3", "-u", "-z", "--", dir).CombinedOutput(); err != nil {
			return fmt.Errorf("cannot unmount %s: %w: %s", dir, err, out)
		}
		return nil
	}
	if err := unix.Unmount(dir, unix.MNT_FORCE|unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return fmt.Errorf("cannot unmount %s: %w", dir, err)
	}
	return nil
}

type observer struct{ server *fuse.Server }

// NodeChanged fails only if the kernel has already forgotten the node.
func (o observer) NodeChanged(id tree.ID) { o.server.InodeNotify(uint64(id), 0, 0) }

// EntryChanged fails only if the kernel has already forgotten the entry.
func (o observer) EntryChanged(dir tree.ID, name string) { o.server.EntryNotify(uint64(dir), name) }
