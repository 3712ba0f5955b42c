package auth

import (
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// connectTo makes the test binary connect to a socket and do nothing else.
const connectTo = "AUTH_TEST_CONNECT_TO"

func init() {
	if addr := os.Getenv(connectTo); addr != "" {
		if _, err := net.Dial("unix", addr); err != nil {
			panic(err)
		}
		os.Exit(0)
	}
}

func TestPeerIsWhoTheKernelSays(t *testing.T) {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@peer-test"})
	check(t, err)
	defer l.Close()
	peer := func(as *syscall.Credential) Identity {
		cmd := exec.Command("/proc/self/exe")
		cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{connectTo + "=@peer-test"}, "/", &syscall.SysProcAttr{Credential: as}
		check(t, cmd.Run())
		conn, err := l.AcceptUnix()
		check(t, err)
		defer conn.Close()
		id, err := Peer(conn)
		check(t, err)
		return id
	}
	if id := peer(&syscall.Credential{}); id.Name != "root" || !id.Owner {
		t.Errorf("root is %+v", id)
	}
	groups := []uint32{0}
	for gid := range uint32(100) {
		groups = append(groups, 54000+gid)
	}
	id := peer(&syscall.Credential{Uid: 54321, Gid: 54322, Groups: groups})
	if id.Name != "uid:54321" || id.Owner || len(id.Groups) != 102 || id.Groups[0] != "root" || !slices.Contains(id.Groups, "gid:54322") {
		t.Errorf("a user with many groups is %+v", id)
	}
}
