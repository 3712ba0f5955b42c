package gateway

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
)

func TestBlockLinkLocal(t *testing.T) {
	box := exec.Command("sleep", "600")
	box.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	check(t, box.Start())
	defer func() { _, _ = box.Process.Kill(), box.Wait() }()
	netns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", box.Process.Pid))
	check(t, err)
	defer netns.Close()
	inBox := func(args ...string) (string, error) {
		out, err := exec.Command("nsenter", append([]string{"--net", "--target", fmt.Sprint(box.Process.Pid)}, args...)...).CombinedOutput()
		return string(out), err
	}

	// This namespace plays the node, and has every address that the box tries.
	ip(t, fmt.Sprintf("link add node up type veth peer name eth0 netns %d", box.Process.Pid))
	defer ip(t, "link del node")
	for _, addr := range []string{"192.0.2.1/24", "169.254.7.7/32", "2001:db8::1/64 nodad", "fe80::7/64 nodad", "64:ff9b::169.254.7.7 nodad"} {
		ip(t, "address add "+addr+" dev node")
	}
	if out, err := inBox("sh", "-ec", `ip link set lo up; ip link set eth0 up; ip address add 192.0.2.2/24 dev eth0
		ip address add 2001:db8::2/64 dev eth0 nodad; ip address add fe80::2/64 dev eth0 nodad
		ip route add default via 192.0.2.1; ip -6 route add default via fe80::7 dev eth0`); err != nil {
		t.Fatal(out, err)
	}
	serve(t, 80, echoRequest)
	udp, err := net.ListenPacket("udp", ":9")
	check(t, err)
	defer udp.Close()
	const curl = "curl -sSg --noproxy '*' --max-time 30 "
	blocked := []string{
		curl + "169.254.7.7", curl + "--interface eth0 169.254.7.7", curl + "[::ffff:169.254.7.7]", curl + "[fe80::7%25eth0]",
		curl + "[64:ff9b::a9fe:707]", "echo > /dev/udp/169.254.7.7/9",
	}
	try := func(want bool, scripts ...string) {
		t.Helper()
		for _, script := range scripts {
			if out, err := inBox("bash", "-c", script); (err == nil) != want || strings.Contains(out, "timed out") {
				t.Errorf("%s: %v: %s", script, err, out)
			}
		}
	}
	try(true, blocked...)
	check(t, BlockLinkLocal(netns))
	check(t, BlockLinkLocal(netns)) // as for a pod's next run
	try(false, blocked...)
	ip(t, "address add 2001:db8:1::1 dev node nodad") // only by way of the link-local router
	try(true, "ip neighbour flush all", curl+"192.0.2.1", curl+"[2001:db8:1::1]")

	ours, err := os.Open(threadNetwork)
	check(t, err)
	defer ours.Close()
	if err := BlockLinkLocal(ours); !errors.Is(err, ErrNodeNetwork) {
		t.Errorf("the node's own namespace: %v", err)
	}
	conn, err := net.Dial("tcp", "169.254.7.7:80")
	check(t, err)
	conn.Close()
}

func TestEnvironment(t *testing.T) {
	env := strings.Join(Environment(&grant.Claims{}), " ")
	for _, want := range []string{"https_proxy=http://" + Address, "HTTP_PROXY=http://" + Address, "NO_PROXY=localhost,127.0.0.1,::1"} {
		if !strings.Contains(env, want) {
			t.Errorf("%s lacks %s", env, want)
		}
	}
	same(t, "an open network's variables", Environment(&grant.Claims{Network: grant.OpenNetwork}), "[]")
}
