// Package fusefs connects a workspace tree to the kernel.
package fusefs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Type is the file system type that mount tables show.
const Type = "fuse." + name

const (
	name       = "grantfs"
	fusermount = "fusermount3"
	// maxIO is the largest read or write that the kernel sends by default.
	maxIO = 1 << 20
	// maxBackground bounds the read-ahead and write-back requests that the kernel has in flight.
	maxBackground = 64
)

// Options say how to mount.
type Options struct {
	// Source is what mount tables show as the device.
	Source string
	// Sandbox says that the mount's users are any of a sandbox's, which are killed when the grant ends. It needs root.
	Sandbox bool
	// ReadOnly has the kernel refuse changes, so that they never reach the tree or its log.
	ReadOnly bool
	NoExec   bool
	// NoFollow shows symbolic links, and does not follow them.
	NoFollow bool
	// GVisor says that the only user is gVisor's kernel, which opens every file that it looks up.
	GVisor bool
}

// Mounted is a mount that is being served.
type Mounted struct {
	dir    string
	device *device
	done   chan struct{}
}

// Mount serves t at dir, directly for root and through fusermount for others. The serving process must never use its
// own mount: if it were killed in the middle of that, it would wait for itself for ever.
func Mount(dir string, t *tree.Tree, o Options) (*Mounted, error) {
	log := slog.With("run", o.Source)
	opts := &fuse.MountOptions{
		Logger:   slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		MaxWrite: maxIO, MaxBackground: maxBackground,
		EnableSymlinkCaching: true,
		// A node's bytes change only through the kernel, so its page cache stays good whatever the mtime does.
		ExplicitDataCacheControl: true,
		ExtraCapabilities:        fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2,
	}
	// A descriptor that is passed through outlives its grant, so its program must not. gVisor keeps every file open.
	passesThrough := o.Sandbox && !o.GVisor
	if !passesThrough {
		opts.DisabledCapabilities = fuse.CAP_PASSTHROUGH
	}
	k := &kernel{RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: t, log: log, gVisor: o.GVisor}
	attach := mountDirect
	if os.Geteuid() != 0 {
		attach = mountAsUser
		if o.NoFollow {
			// fusermount cannot set nosymfollow. No directory has an entry with the reserved name, so such a link leads nowhere.
			k.linkPrefix, opts.EnableSymlinkCaching = grant.Reserved+"/not-followed/", false
		}
	}
	fd, err := attach(dir, o)
	if err != nil {
		return nil, fmt.Errorf("cannot mount %s: %w", dir, err)
	}
	k.device = newDevice(fd, RunningRelease())
	if passesThrough {
		k.passthrough = k.device
	}
	s := newServer(k.device, fuse.NewProtocolServer(k, opts), log)
	if err := s.handshake(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot mount %s: %w", dir, err), s.device.file.Close(), Detach(dir))
	}
	t.Observe(s.device)
	limitHeapGrowth()
	go s.read()
	widenReadAhead(dir)
	return &Mounted{dir: dir, device: s.device, done: s.done}, nil
}

// mountDirect returns the device of a new mount.
func mountDirect(dir string, o Options) (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("/dev/fuse: %w", err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME)
	for flag, set := range map[uintptr]bool{unix.MS_RDONLY: o.ReadOnly, unix.MS_NOEXEC: o.NoExec, unix.MS_NOSYMFOLLOW: o.NoFollow} {
		if set {
			flags |= flag
		}
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,max_read=%d", fd, unix.S_IFDIR, os.Getegid(), maxIO)
	if o.Sandbox {
		data += ",allow_other"
	}
	if err := unix.Mount(o.Source, dir, Type, flags, data); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// mountAsUser has fusermount make the mount, and send its device back through a socket.
func mountAsUser(dir string, o Options) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	options := fmt.Sprintf("subtype=%s,fsname=%s,max_read=%d", name, strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(o.Source), maxIO)
	if o.ReadOnly {
		options += ",ro"
	}
	if o.NoExec {
		options += ",noexec"
	}
	cmd := exec.Command(fusermount, "-o", options, "--", dir)
	cmd.Env, cmd.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	out, err := cmd.CombinedOutput()
	if err := errors.Join(err, theirs.Close()); err != nil {
		return 0, fmt.Errorf("%w: %s", err, out)
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n < unix.CmsgLen(4) {
		return 0, errors.Join(errors.New(fusermount+" sent no device"), err)
	}
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])), nil
}

// widenReadAhead lets the kernel read this mount in the largest requests. Only root may; others get 128 KiB.
func widenReadAhead(dir string) {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, 0, &st) == nil {
		setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", st.Dev_major, st.Dev_minor)
		_ = os.WriteFile(setting, []byte(strconv.Itoa(maxIO>>10)), 0)
	}
}

// Done is closed when the mount is gone, whoever unmounted it.
func (m *Mounted) Done() <-chan struct{} { return m.done }

// Detach removes the mount, and does not wait for processes that still use it.
func (m *Mounted) Detach() error {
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
	if err := unmount(dir, unix.MNT_FORCE|unix.MNT_DETACH, "-uz"); err != nil {
		return fmt.Errorf("cannot unmount %s: %w", dir, err)
	}
	return nil
}

// Unmount removes the mount at dir unless it is in use.
func Unmount(dir string) error { return unmount(dir, 0, "-u") }

// unmount takes root's flags, and those that others give to fusermount.
func unmount(dir string, flags int, userFlags string) error {
	if os.Geteuid() == 0 {
		return unix.Unmount(dir, flags|unix.UMOUNT_NOFOLLOW)
	}
	out, err := exec.Command(fusermount, userFlags, "--", dir).CombinedOutput()
	if err != nil && len(out) > 0 {
		return errors.New(strings.TrimSpace(string(out)))
	}
	return err
}
