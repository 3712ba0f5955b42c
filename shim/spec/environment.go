package spec

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/grant"
)

// SetEnvironment gives a process the variables in granted. It removes the client's values for those names and for
// reserved ones, except for the client's proxies on an open network.
func SetEnvironment(p *specs.Process, granted []string, open bool) {
	names := map[string]bool{}
	for _, variable := range granted {
		names[nameOf(variable)] = true
	}
	p.Env = append(slices.DeleteFunc(slices.Clone(p.Env), func(variable string) bool {
		name := nameOf(variable)
		// An image needs its own search paths, and the shim cannot tell them from a client's.
		kept := name == "PATH" || name == "HOME" || strings.HasPrefix(name, "LD_") ||
			open && strings.HasSuffix(strings.ToUpper(name), "_PROXY")
		return names[name] || grant.ReservedVariable(name) && !kept
	}), granted...)
}

func nameOf(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// Home returns the $HOME that a container's first process is given, or "".
func Home(s *specs.Spec) (home string) {
	for _, variable := range s.Process.Env {
		if value, ok := strings.CutPrefix(variable, "HOME="); ok {
			home = value
		}
	}
	return home
}
