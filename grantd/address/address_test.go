package address

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

// kind returns why an address is closed, or "". Check sends nothing.
func kind(t *testing.T, addr string, open ...string) string {
	t.Helper()
	err := Check(netip.MustParseAddr(addr), prefixes(open...))
	if closed, ok := errors.AsType[*ClosedError](err); ok {
		return closed.Kind
	} else if err != nil {
		t.Fatal(err)
	}
	return ""
}

func TestSpecialAddressesAreClosedInEveryForm(t *testing.T) {
	for want, addrs := range map[string]string{
		"":                   "8.8.8.8 172.32.0.1 100.128.0.1 223.255.255.255 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::8.8.8.8",
		"a loopback address": "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::127.0.0.1",
		"a private address":  "10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd12::1 fd12::1%eth0 ::ffff:10.0.0.1 64:ff9b::10.0.0.1",
		"a reserved address": `0.0.0.0 0.1.2.3 :: 192.0.0.8 198.19.0.1 203.0.113.1 224.0.0.1 255.255.255.255 ff02::1 fec0::1 100::1
			::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::10.0.0.1 2002:a00:1:: 2001::f5ff:fffe 2001:db8::1 5f00::1`,
		"a link-local or cloud metadata address": `169.254.169.254 ::ffff:169.254.0.1 64:ff9b::169.254.0.1 fe80::1 fe80::1%eth0
			100.100.100.200 168.63.129.16 fd00:ec2::254 fd20:ce::254`,
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := kind(t, addr); got != want {
				t.Errorf("%s is %q, want %q", addr, got, want)
			}
		}
	}
}

func TestARangeOpensOnlyWhatItMeans(t *testing.T) {
	for _, c := range []struct {
		addr, open string
		want       bool
	}{
		{"10.1.2.3", "10.1.0.0/16", true},
		{"::ffff:10.1.2.3", "10.1.0.0/16", true},
		{"64:ff9b::10.1.2.3", "10.1.0.0/16", true},
		{"10.2.0.1", "10.1.0.0/16", false},
		{"::ffff:10.1.2.3", "::/0", false},
		{"169.254.7.7", "169.254.7.7/32", true},
		{"169.254.7.7", "0.0.0.0/0", false},
		{"100.100.100.200", "100.64.0.0/10", false},
		{"fd00:ec2::254", "fc00::/7", false},
	} {
		if got := kind(t, c.addr, c.open) == ""; got != c.want {
			t.Errorf("%s under %s: open is %v", c.addr, c.open, got)
		}
	}
}
