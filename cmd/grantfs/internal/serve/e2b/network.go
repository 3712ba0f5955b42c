package e2b

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// anyHost is the egress rule for the web.
const anyHost = "*"

// network is the SDKs' network settings.
type network struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`

	AllowPublicTraffic bool                       `json:"allowPublicTraffic"`
	Rules              map[string]json.RawMessage `json:"rules"`
	EgressProxy        map[string]json.RawMessage `json:"egressProxy"`
	DNSServers         []string                   `json:"dnsServers"`
	MaskRequestHost    string                     `json:"maskRequestHost"`
	HTTPSPorts         []int                      `json:"httpsPorts"`
}

// reach is what network settings mean for a grant.
type reach struct {
	egress []string
	// limited says that the sandbox must reach nothing but egress.
	limited bool
}

func (n network) reach(internet *bool) (reach, error) {
	switch {
	case n.AllowPublicTraffic:
		return reach{}, unsupported("network.allowPublicTraffic", "only a sandbox's owner reaches its ports, with its trafficAccessToken")
	case len(n.Rules) > 0:
		return reach{}, unsupported("network.rules", "to add a credential to requests, give the sandbox a secret in "+scopeKey)
	case len(n.EgressProxy) > 0:
		return reach{}, unsupported("network.egressProxy", "set egress_proxy in the node's configuration")
	case len(n.DNSServers) > 0, n.MaskRequestHost != "", len(n.HTTPSPorts) > 0:
		return reach{}, unsupported("network.dnsServers, maskRequestHost or httpsPorts", "leave it out")
	case slices.ContainsFunc(n.DenyOut, func(target string) bool { return !isAllTraffic(target) }):
		return reach{}, unsupported("denying part of the network", "list in allowOut what the sandbox may reach; all else is refused")
	}
	r := reach{limited: len(n.AllowOut)+len(n.DenyOut) > 0 || internet != nil && !*internet}
	for _, target := range n.AllowOut {
		rule, err := egressRule(target)
		if err != nil {
			return r, err
		}
		r.egress = append(r.egress, rule)
	}
	return r, nil
}

func isAllTraffic(target string) bool {
	prefix, err := netip.ParsePrefix(target)
	return err == nil && prefix.Bits() == 0
}

// egressRule turns an entry of allowOut into a rule of egress, which grantd checks.
func egressRule(target string) (string, error) {
	if prefix, err := netip.ParsePrefix(target); err == nil {
		switch {
		case prefix.Bits() == 0:
			return anyHost, nil
		case !prefix.IsSingleIP():
			return "", unsupported("the range of addresses "+prefix.String(), "list hosts or single addresses in allowOut")
		}
		target = prefix.Addr().String()
	}
	if address, err := netip.ParseAddr(target); err == nil && address.Is6() {
		return "[" + target + "]", nil
	}
	return target, nil
}

// apply adds the settings to the scope of a new grant. The SDKs expect the web and every port by default. A sandbox gets
// those, as far as the policy allows, only if nothing says what it may do; and the web only if it has nobody's files.
func (r reach) apply(s *api.NewSession) error {
	if !s.Scope.IsZero() {
		if r.limited && (len(s.Scope.Egress) > 0 || s.Scope.Network == grant.OpenNetwork) {
			return api.WithHint(api.Errorf(api.CodeInvalid, "both the network settings and %s say what the sandbox may reach", scopeKey),
				"say it in one of them")
		}
		s.Scope.Egress = append(s.Scope.Egress, r.egress...)
		return nil
	}
	s.Fit, s.Scope.Expose, s.Scope.Egress = true, []string{grant.AllPorts}, r.egress
	if !r.limited && s.Workspace.Bucket == "" {
		s.Scope.Egress = []string{anyHost}
	}
	return nil
}

// check refuses settings that an existing grant would not keep to.
func (r reach) check(claims *grant.Claims, source string) error {
	same := slices.Equal(slices.Sorted(slices.Values(claims.Egress)), slices.Sorted(slices.Values(r.egress)))
	if !r.limited || same && claims.Network != grant.OpenNetwork {
		return nil
	}
	has := "no host"
	if claims.Network == grant.OpenNetwork {
		has = "the open network"
	} else if len(claims.Egress) > 0 {
		has = strings.Join(claims.Egress, ", ")
	}
	return api.WithHint(api.Errorf(api.CodeInvalid, "network settings cannot change the grant of %s, which reaches %s", source, has),
		"leave them out, or use a grant that has the hosts that you want")
}
