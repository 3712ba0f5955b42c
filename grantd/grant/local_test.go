package grant

import "testing"

func TestLocal(t *testing.T) {
	rules, err := (&Claims{
		Mode: Direct, Outputs: "outputs", Write: []string{"docs/new.md", "build"},
		Deny: []string{"**/*.pem"}, Protect: []string{"**/kept", "docs/new.md.lock"}, Scratch: []string{"**/tmp"},
	}).Rules()
	if err != nil {
		t.Fatal(err)
	}
	for want, paths := range map[bool][]string{
		true: {"build/tmp/a", "build/tmp/a.pem", "docs/new.md.tmp.1", "docs/.new.md.swp", "docs/#new.md#", "docs/new.md~", "docs/sedAb12Cd", "docs/4913", "docs/new.md2m0C4A"},
		false: {
			"build/a", "build/a.pem", "tmp/a", "tmp/a.pem", "build/tmp/kept", "build/tmp/.grantfs", "build/tmp/../a",
			"docs/new.md", "docs/new.mdx", "docs/renew.md", "docs/new.md.pem", "docs/new.md.lock", "docs/sub/new.md~", "new.md~", "outputs.1",
		},
	} {
		for _, path := range paths {
			if rules.Local(path) != want {
				t.Errorf("%s: want %t", path, want)
			}
		}
	}
}
