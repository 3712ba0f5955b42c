package fusefs

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/tree"
)

// The kernel keeps its references to nodes until it is short of memory itself. Invalidating their names would make it let
// go, but would also take them from under working directories and mount points. These two ways touch only unused names.

// DropNames makes the kernel drop the unused names of the mount at dir, which it does on every remount. It needs root. A
// remount may wait for the server, so this is not for the server's process.
func DropNames(dir string) error {
	context, err := unix.Fspick(unix.AT_FDCWD, dir, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
	if err == nil {
		defer unix.Close(context)
		err = unix.FsconfigReconfigure(context) // with no option changed
	}
	if err != nil {
		return fmt.Errorf("cannot remount %s: %w", dir, err)
	}
	return nil
}

// pruneBatch is how many nodes one message names.
const pruneBatch = 4096

// Prune asks the kernel to drop those of the nodes that are unused. It needs Linux 6.18, and is ignored before. It is less
// thorough than DropNames: a directory stays while the kernel remembers a name that is absent from it.
func (m *Mounted) Prune(ids []tree.ID) {
	for batch := range slices.Chunk(ids, pruneBatch) {
		list, _ := binary.Append(nil, binary.NativeEndian, batch) // fails only for a type of no fixed size
		notify(m.device, fuse.NOTIFY_PRUNE, fuse.NotifyPruneOut{Count: uint32(len(batch))}, list)
	}
}
