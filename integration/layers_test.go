package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

const module = "github.com/grantfs/grantfs/"

// layers lists the product's packages from the bottom up; a name also stands for the packages below it. A package may
// import its own layer and lower ones.
var layers = [][]string{
	{"grantd/grant", "grantd/address", "grantd/heap", "grantd/mask", "grantd/ordered", "grantd/version", "grantd/fault"},
	{"grantd/receipt"},
	{"grantd/api"},
	{"grantd/conf", "grantd/diff"},
	{"grantd/report"},
	{"fusefs/staging", "fusefs/cache", "fusefs/audit", "fusefs/frames", "fusefs/output", "fusefs/memory"},
	{"fusefs/prefetch"},
	{"fusefs/dircache"},
	{"fusefs/tree"},
	{"fusefs", "fusefs/publish", "overlaycapture"},
	{"fusefs/run"},
	{"shim", "cmd/grantfs", "cmd/containerd-shim-grantfs-v1"},
}

// forbidden lists what packages must not depend on, even through others.
var forbidden = []struct{ packages, of []string }{
	{
		[]string{"cmd/grantfs", "cmd/containerd-shim-grantfs-v1"},
		[]string{"github.com/aws", "github.com/versity", "modernc.org/sqlite", "k8s.io/client-go", "k8s.io/api", module + "grantd/internal"},
	},
	{
		[]string{"cmd/grantd"},
		[]string{"github.com/versity", "github.com/containerd", "github.com/hanwen", module + "fusefs", module + "shim", module + "overlaycapture"},
	},
	{[]string{"fusefs/tree", "fusefs/staging", "fusefs/cache", "fusefs/publish"}, []string{"github.com/hanwen"}},
	{[]string{"overlaycapture"}, []string{"github.com/containerd/containerd", module + "grantd/api"}},
}

func isBelow(pkg, name string) bool { return strings.HasPrefix(pkg+"/", name+"/") }

// layerOf returns the layer of the longest name that covers pkg. It is -1 for grantd's own packages and for tests' helpers.
func layerOf(pkg string) int {
	layer, longest := -1, 0
	for i, names := range layers {
		for _, name := range names {
			if isBelow(pkg, module+name) && len(name) > longest {
				layer, longest = i, len(name)
			}
		}
	}
	return layer
}

// packages maps each package of the module to a field of `go list`.
func packages(t *testing.T, field string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	list.Dir = rig.Source()
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		all[words[0]] = words[1:]
	}
	return all
}

func TestImportsRunOneWay(t *testing.T) {
	for pkg, imports := range packages(t, "Imports") {
		for _, imported := range imports {
			from, to := layerOf(pkg), layerOf(imported)
			if from >= 0 && strings.HasPrefix(imported, module) && (to < 0 || to > from) {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
		}
	}
}

func TestForbiddenDependencies(t *testing.T) {
	deps := packages(t, "Deps")
	for _, rule := range forbidden {
		for _, pkg := range rule.packages {
			if len(deps[module+pkg]) == 0 {
				t.Errorf("there is no package %s", pkg)
			}
			for _, name := range rule.of {
				if i := slices.IndexFunc(deps[module+pkg], func(dep string) bool { return isBelow(dep, name) }); i >= 0 {
					t.Errorf("%s depends on %s", pkg, deps[module+pkg][i])
				}
			}
		}
	}
}
