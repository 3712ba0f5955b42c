package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

var forkSeeds = flag.Int("fork-seeds", 3, "how many seeds TestForksMatchADisk tries")

// randomScript returns commands on a few names, so that files, links and directories often take each other's places.
// Many of them fail, as they would on any file system.
func randomScript(random *rand.Rand) string {
	name := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = string(rune('a' + random.IntN(3)))
		}
		return strings.Join(parts, "/")
	}
	var script strings.Builder
	for range 25 {
		commands := []string{
			"mkdir -p %[1]s", "mkdir -p %[1]s", "echo %[3]d > %[1]s", "echo %[3]d >> %[1]s", "echo %[3]d >> %[1]s", "rm -rf %[1]s",
			"mv -T %[1]s %[2]s", "ln -sT /none/%[3]d %[1]s", "chmod 7%[4]d0 %[1]s", "! mountpoint -q . || grantfs sync",
		}
		command, _, _ := strings.Cut(fmt.Sprintf(commands[random.IntN(len(commands))]+"#%[1]s", name(), name(), random.IntN(1000), random.IntN(8)), "#")
		fmt.Fprintf(&script, "{ %s; } 2> /dev/null || :\n", command)
	}
	return script.String()
}

// TestForksMatchADisk runs the same seeded commands on mounts and on local directories, where a fork is a copy.
func TestForksMatchADisk(t *testing.T) {
	const look = `find . -mindepth 1 -path ./outputs -prune -o -printf '%p %y %m %l\n' | sort; find . -type f | sort | xargs -r tail -vn +1`
	r := rig.New(t, rig.Options{})
	for seed := range uint64(*forkSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newForked(t, r), rand.New(rand.NewPCG(seed, 1))
			disks := map[string]string{"": f.TempDir()}
			on := func(fork, script string) string {
				mint := []string{"grant", "mint", "--workspace", f.url(), "--agent", rig.Agent, "--write", "/"}
				if fork != "" {
					mint = append(mint, "--fork", fork)
				}
				m := f.Mount("--grant", f.Grantfs(mint...).OK())
				defer func() { m.Unmount().OK() }()
				return m.Sh(script).OK()
			}
			change := func(fork string) {
				if disks[fork] == "" {
					disks[fork] = f.TempDir()
					f.Sh(disks[""], "cp -a . "+disks[fork]).OK()
				}
				script := randomScript(random) + look
				if got, want := on(fork, script), f.Sh(disks[fork], script).OK(); got != want {
					t.Fatalf("in fork %q, this script:\n%s\nleaves:\n%s\nand on a disk:\n%s", fork, script, got, want)
				}
			}
			shows := func(fork, disk string) {
				t.Helper()
				f.EmptyCache()
				if got, want := on(fork, look), f.Sh(disks[disk], look).OK(); got != want {
					t.Fatalf("fork %q has:\n%s\nand the disk for %q:\n%s", fork, got, disk, want)
				}
			}
			for _, fork := range []string{"", "", "old", "", "old", "", "new", "new"} {
				change(fork)
			}
			f.sh("grantfs fork merge $W new").OK()
			merge := lastRun(f.Rig).ID
			shows("", "new")
			shows("old", "old")
			f.Grantfs("runs", "undo", merge).OK()
			shows("", "")
			shows("new", "new")
		})
	}
}
