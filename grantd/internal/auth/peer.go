package auth

import (
	"errors"
	"net"
	"os"
	"os/user"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Peer identifies the process at the other end of a unix socket, as the kernel saw it connect.
func Peer(conn *net.UnixConn) (Identity, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return Identity{}, err
	}
	var cred *unix.Ucred
	var gids []uint32
	var credErr, groupsErr error
	err = raw.Control(func(fd uintptr) {
		cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		gids, groupsErr = peerGroups(fd)
	})
	if err := errors.Join(err, credErr, groupsErr); err != nil {
		return Identity{}, err
	}
	// Whoever grantd runs as can read its keys, so refusing that user would protect nothing.
	id := Identity{Name: userName(cred.Uid), Owner: cred.Uid == 0 || int(cred.Uid) == os.Geteuid()}
	for _, gid := range append(gids, cred.Gid) {
		id.Groups = append(id.Groups, groupName(gid))
	}
	return id, nil
}

// peerGroups returns the peer's supplementary groups, for which x/sys has no call.
func peerGroups(fd uintptr) ([]uint32, error) {
	const gidSize = 4
	gids := make([]uint32, 64)
	for {
		size := uint32(len(gids) * gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&gids[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return gids[:size/gidSize], nil
		case unix.ERANGE: // size is now what is needed
			gids = make([]uint32, size/gidSize)
		default:
			return nil, errno
		}
	}
}

func userName(uid uint32) string {
	id := strconv.FormatUint(uint64(uid), 10)
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return "uid:" + id
}

func groupName(gid uint32) string {
	id := strconv.FormatUint(uint64(gid), 10)
	if g, err := user.LookupGroupId(id); err == nil {
		return g.Name
	}
	return "gid:" + id
}
