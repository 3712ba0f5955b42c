package grant

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxHostName = 253

var (
	// webPorts is what an egress rule with no port opens.
	webPorts = []uint16{80, 443}

	hostName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)
	// numericName finds names such as 127.1 and 0x7f000001, which some resolvers take for addresses.
	numericName = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// Host is where a connection goes, in the one form that is checked, recorded and dialled.
type Host struct {
	// Name is a lower-case ASCII name with no final dot, or an IP address as netip prints it, never IPv4 in IPv6.
	Name string
	Port uint16
}

// ParseHost reads NAME:PORT, with an IPv6 address in brackets. It refuses whatever has no single meaning.
func ParseHost(text string) (Host, error) {
	h, err := parseHost(text, canonicalName)
	if err == nil && h.Port == 0 {
		return Host{}, fmt.Errorf("%.100q has no port", text)
	}
	return h, err
}

// String returns NAME:PORT, or for an egress rule with no port, NAME.
func (h Host) String() string {
	return strings.TrimSuffix(net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port))), ":0")
}

func parseHost(text string, canonical func(string) (string, bool)) (Host, error) {
	withPort := text
	if !strings.Contains(text, ":") || strings.HasSuffix(text, "]") {
		withPort += ":"
	}
	typed, port, err := net.SplitHostPort(withPort)
	name, ok := canonical(typed)
	if err != nil || !ok || strings.Contains(port, "/") {
		return Host{}, fmt.Errorf("%.100q is not a host such as pypi.org, db.example.com:5432 or [2001:db8::1]:443: "+
			"leave out the scheme and path, and write an international name in its xn-- form", text)
	}
	if withPort != text {
		return Host{Name: name}, nil
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return Host{}, fmt.Errorf("the port of %.100q must be a number from 1 to 65535", text)
	}
	return Host{name, uint16(n)}, nil
}

func canonicalName(typed string) (string, bool) {
	if addr, err := netip.ParseAddr(typed); err == nil {
		return addr.Unmap().String(), addr.Zone() == ""
	}
	return canonicalDomain(typed)
}

func canonicalDomain(typed string) (string, bool) {
	// Checked before the case is folded, which would turn the Kelvin sign into k.
	typed = strings.TrimSuffix(typed, ".")
	name := strings.ToLower(typed)
	return name, len(typed) <= maxHostName && hostName.MatchString(typed) && !numericName.MatchString(name)
}

// parseEgress reads an egress rule: a host whose port may be left out, and whose name may be * or start with "*.".
func parseEgress(text string) (Host, error) {
	return parseHost(text, func(typed string) (string, bool) {
		if domain, wild := strings.CutPrefix(typed, "*."); wild {
			name, ok := canonicalDomain(domain)
			return "*." + name, ok
		}
		if typed == "*" {
			return typed, true
		}
		return canonicalName(typed)
	})
}

func explicitEgress(typed string) (string, error) {
	if isURLRule(typed) {
		rule, err := parseURLRule(typed)
		return rule.text, err
	}
	if slices.Contains(methods, typed) {
		return "", fmt.Errorf("%s is a method, not a host: put the whole rule in quotes, as in 'GET,HEAD https://example.com/v1/**'", typed)
	}
	rule, err := parseEgress(typed)
	return rule.String(), err
}

func (h Host) ports() []uint16 {
	if h.Port == 0 {
		return webPorts
	}
	return []uint16{h.Port}
}

// opens reports whether the egress rule h opens a port of a name, or of every name that a pattern matches.
func (h Host) opens(name string, port uint16) bool {
	suffix, wild := strings.CutPrefix(h.Name, "*")
	return (name == h.Name || wild && strings.HasSuffix(name, suffix)) && slices.Contains(h.ports(), port)
}

// findOpening returns the first of rules that opens a port of a name.
func findOpening(rules []Host, name string, port uint16) (Host, bool) {
	for _, rule := range rules {
		if rule.opens(name, port) {
			return rule, true
		}
	}
	return Host{}, false
}

// Network says whether a sandbox keeps the network that its client gave it.
type Network string

// OpenNetwork keeps the client's network. With the empty Network, a sandbox reaches only what Egress names.
const OpenNetwork Network = "open"

// UnmarshalText implements encoding.TextUnmarshaler, and reads "open" or "none".
func (n *Network) UnmarshalText(text []byte) error {
	*n = Network(text)
	if *n == "none" {
		*n = ""
	}
	return n.check()
}

func (n Network) check() error {
	if n != "" && n != OpenNetwork {
		return fmt.Errorf("%.40q is not a network: choose open or none", n)
	}
	return nil
}

// String returns "open" or "none".
func (n Network) String() string {
	if n == "" {
		return "none"
	}
	return string(n)
}
