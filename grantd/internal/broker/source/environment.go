package source

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

// Environment implements broker.Service with settings that make git send the hosts' usual addresses to base. It fails
// if the grant names a source that has no host.
func (s *Service) Environment(_ context.Context, run *broker.Run, base string) ([]api.Variable, error) {
	for _, source := range run.Claims.Sources {
		if s.hostOf(source.Repo) == nil {
			return nil, errNoHost(source.Repo)
		}
	}
	if len(run.Claims.Sources) == 0 {
		return nil, nil
	}
	var variables []api.Variable
	for _, h := range s.hosts {
		for _, pattern := range h.redirected(run) {
			start := strings.TrimSuffix(pattern, "*")
			for _, root := range h.roots() {
				n := strconv.Itoa(len(variables) / 2)
				variables = append(variables,
					api.Variable{Name: "GIT_CONFIG_KEY_" + n, Value: "url." + base + "/" + start + ".insteadOf"},
					api.Variable{Name: "GIT_CONFIG_VALUE_" + n, Value: root + start})
			}
		}
	}
	return append(variables, api.Variable{Name: "GIT_CONFIG_COUNT", Value: strconv.Itoa(len(variables) / 2)}), nil
}

// roots returns what precedes a repository's name in each of its usual addresses.
func (h *host) roots() []string {
	return []string{h.base.String(), "git@" + h.base.Hostname() + ":", "ssh://git@" + h.base.Hostname() + "/"}
}

// redirected returns the patterns of the host's repositories for which git should come to grantd. That is all of them, so
// that a refusal names the flag that is missing, unless the run can reach the host by itself.
func (h *host) redirected(run *broker.Run) []string {
	if !run.Rules.Check(grant.Connect, address.HostPort(h.base), false).Allowed {
		return h.Repos
	}
	var granted []string
	for _, own := range h.Repos {
		for _, source := range run.Claims.Sources {
			if pattern, ok := intersect(own, source.Repo); ok {
				granted = append(granted, pattern)
			}
		}
	}
	slices.Sort(granted)
	return slices.Compact(granted)
}
