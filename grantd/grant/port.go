package grant

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// AllPorts is the rule that exposes every port.
const AllPorts = "1-65535"

// portRange is a rule of the claim Expose.
type portRange struct{ first, last uint16 }

// ParsePort reads the number of a TCP port.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%.40q is not a port: give a number from 1 to 65535", text)
	}
	return uint16(port), nil
}

func parsePorts(text string) (portRange, error) {
	from, to, several := strings.Cut(text, "-")
	if !several {
		to = from
	}
	first, firstErr := ParsePort(from)
	last, lastErr := ParsePort(to)
	if cmp.Or(firstErr, lastErr) != nil || first > last {
		return portRange{}, fmt.Errorf("%.40q is not a port: give a number from 1 to 65535, or a range such as 3000-3999", text)
	}
	return portRange{first, last}, nil
}

func (r portRange) String() string {
	if r.first == r.last {
		return strconv.Itoa(int(r.first))
	}
	return fmt.Sprintf("%d-%d", r.first, r.last)
}

func explicitPorts(typed string) (string, error) {
	r, err := parsePorts(typed)
	return r.String(), err
}

// commonPorts returns the rules for the ports that both lists expose.
func commonPorts(a, b []string) (common []string) {
	for _, one := range a {
		for _, other := range b {
			x, _ := parsePorts(one) // a rule that is not valid is empty
			y, _ := parsePorts(other)
			if both := (portRange{max(x.first, y.first), min(x.last, y.last)}); both.first > 0 && both.first <= both.last {
				common = union(common, both.String())
			}
		}
	}
	return common
}

// exposes reports whether one of the rules covers all the ports of another.
func exposes(rules []string, ports string) bool {
	return slices.Contains(commonPorts(rules, []string{ports}), ports)
}

// Exposes reports whether the owner of a sandbox under the grant may connect to a port on its loopback.
func (c *Claims) Exposes(port uint16) bool { return exposes(c.Expose, portRange{port, port}.String()) }
