// Package address keeps connections that are made on a sandbox's behalf away from the machine that makes them, and from
// its private networks.
package address

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// nat64 is the well-known prefix under which a translator carries IPv4 addresses.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// metadata is where clouds hand out a machine's credentials: the link-local ranges, and the addresses outside them that
// Alibaba, Azure, Oracle, AWS and Google use.
var metadata = prefixes("169.254.0.0/16", "fe80::/10",
	"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/64", "fd20:ce::254/128")

// special is what does not lead to the public internet. The first match names an address.
var special = []struct {
	name   string
	ranges []netip.Prefix
}{
	{"a loopback address", prefixes("127.0.0.0/8", "::1/128")},
	{"a private address", prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")},
	{"a reserved address", prefixes(
		"0.0.0.0/8", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "224.0.0.0/3",
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // documentation
		"2001::/23", "2002::/16", // Teredo and 6to4, which lead to any IPv4 address
		"::/3", "4000::/2", "8000::/1", // all but global unicast
	)},
}

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// Metadata returns the link-local and cloud metadata ranges, with the form that each IPv4 one has behind NAT64.
func Metadata() []netip.Prefix {
	all := slices.Clone(metadata)
	for _, p := range metadata {
		if p.Addr().Is4() {
			translated := nat64.Addr().As16()
			copy(translated[12:], p.Addr().AsSlice())
			all = append(all, netip.PrefixFrom(netip.AddrFrom16(translated), nat64.Bits()+p.Bits()))
		}
	}
	return all
}

// ClosedError is the refusal of an address that the operator has not opened.
type ClosedError struct {
	Addr netip.Addr
	// Kind reads like "a private address".
	Kind string
}

func (c *ClosedError) Error() string { return fmt.Sprintf("%s is %s", c.Addr, c.Kind) }

// Range returns the narrowest range that would open the address.
func (c *ClosedError) Range() netip.Prefix { return netip.PrefixFrom(c.Addr, c.Addr.BitLen()) }

// Control returns a net.Dialer's Control function, which applies Check to each socket that is about to connect. No
// second answer from DNS can come between the check and the connection.
func Control(open []netip.Prefix) func(network, address string, _ syscall.RawConn) error {
	return func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return Check(to.Addr(), open)
	}
}

// Check returns a *ClosedError unless addr is another machine's public address, or lies in one of the open ranges.
func Check(addr netip.Addr, open []netip.Prefix) error {
	addr = addr.WithZone("").Unmap() // no prefix contains an address with a zone
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	contains := func(p netip.Prefix) bool { return p.Contains(addr) }
	if i := slices.IndexFunc(metadata, contains); i >= 0 {
		// Whoever opens all of fc00::/7 does not mean to give away the machine's credentials.
		if slices.ContainsFunc(open, func(p netip.Prefix) bool { return contains(p) && p.Bits() >= metadata[i].Bits() }) {
			return nil
		}
		return &ClosedError{addr, "a link-local or cloud metadata address"}
	}
	if slices.ContainsFunc(open, contains) {
		return nil
	}
	for _, s := range special {
		if slices.ContainsFunc(s.ranges, contains) {
			return &ClosedError{addr, s.name}
		}
	}
	// A connection to the machine's own public address comes from inside, past any firewall in front of it.
	own, err := net.InterfaceAddrs()
	if err != nil {
		return fmt.Errorf("cannot list this machine's addresses: %w", err)
	}
	for _, a := range own {
		if network, ok := a.(*net.IPNet); ok && network.IP.Equal(addr.AsSlice()) {
			return &ClosedError{addr, "an address of the machine itself"}
		}
	}
	return nil
}
