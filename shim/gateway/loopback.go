package gateway

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// configure sends a request about an interface of a network namespace.
func configure(netns *os.File, device string, op uint, fill func(*unix.Ifreq) error) error {
	socket, err := inside(netns, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) })
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq(device) // fails only for a long name
	if err := fill(request); err != nil {
		return err
	}
	return unix.IoctlIfreq(socket, op, request)
}

// RaiseLoopback switches on the loopback interface of a network namespace, as runc does and runsc does not.
func RaiseLoopback(netns *os.File) error {
	err := configure(netns, "lo", unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error {
		r.SetUint16(unix.IFF_UP)
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot switch on the sandbox's loopback: %w", err)
	}
	return nil
}

// addToLoopback gives the loopback interface an address in a range, by which the kernel routes the whole range to it.
func addToLoopback(netns *os.File, p netip.Prefix) error {
	const alias = "lo:grantfs"
	return cmp.Or(
		configure(netns, alias, unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(p.Addr().Next().AsSlice()) }),
		configure(netns, alias, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr(net.CIDRMask(p.Bits(), 32)) }))
}
