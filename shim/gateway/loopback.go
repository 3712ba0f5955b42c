package gateway

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// RaiseLoopback switches on the loopback interface of a network namespace, as runc does and runsc does not.
func RaiseLoopback(netns *os.File) error {
	socket, err := inside(netns, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) })
	if err == nil {
		defer unix.Close(socket)
		request, _ := unix.NewIfreq("lo") // fails only for a long name
		request.SetUint16(unix.IFF_UP)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	if err != nil {
		return fmt.Errorf("cannot switch on the sandbox's loopback: %w", err)
	}
	return nil
}
