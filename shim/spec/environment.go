package spec

import (
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/grant"
)

// modelSetting matches the names of the model clients' variables, and modelAccess those of them that hold an address or
// a credential.
var (
	modelSetting = regexp.MustCompile(`^(ANTHROPIC|OPENAI)_`)
	modelAccess  = regexp.MustCompile(`_(KEY|TOKEN|URL|BASE|SECRET|HEADERS)$`)
)

// SetEnvironment gives a process the variables in granted, and those in defaults that it lacks. It removes the client's
// values for granted names and for reserved ones, except for its proxies on an open network, and returns their names.
func SetEnvironment(p *specs.Process, granted, defaults []string, open bool) (dropped []string) {
	p.Env = slices.DeleteFunc(slices.Clone(p.Env), func(variable string) bool {
		if slices.Contains(granted, variable) {
			return true // an exec inherits its container's
		}
		name := nameOf(variable)
		// An image needs its own search paths, and the shim cannot tell them from a client's.
		kept := name == "PATH" || name == "HOME" || strings.HasPrefix(name, "LD_") ||
			open && strings.HasSuffix(strings.ToUpper(name), "_PROXY") || modelSetting.MatchString(name) && !modelAccess.MatchString(name)
		drop := sets(granted, name) || grant.ReservedVariable(name) && !kept
		if drop {
			dropped = append(dropped, name)
		}
		return drop
	})
	p.Env = append(p.Env, granted...)
	for _, variable := range defaults {
		if !sets(p.Env, nameOf(variable)) {
			p.Env = append(p.Env, variable)
		}
	}
	return dropped
}

// AddEnvironment lays variables over those of a process. Of several with one name, the last counts.
func AddEnvironment(p *specs.Process, variables []string) {
	for _, variable := range variables {
		p.Env = slices.DeleteFunc(slices.Clone(p.Env), func(old string) bool { return nameOf(old) == nameOf(variable) })
		p.Env = append(p.Env, variable)
	}
}

func sets(env []string, name string) bool {
	return slices.ContainsFunc(env, func(variable string) bool { return nameOf(variable) == name })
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
