package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// replaceFiles overwrites eight files without fsync. Syncing another file then makes the staging journal durable, so after a
// power cut the journal lists the eight files although their content may be lost.
const replaceFiles = `echo first > first; sync first; echo waiting; read go
	for i in $(seq 8); do yes new | head -c 1m > $i; done
	echo last > last; sync last
	echo ready; exec sleep 3600`

// transact prints the number of each transaction once SQLite has made it durable. Each one rewrites pages all over the file.
// Below the level "extra", SQLite does not sync the removal of its journal, and any disk may lose the last transaction.
const transact = `mkdir -p /mnt/%[1]s; grantfs mount --grant %[2]s /mnt/%[1]s; cd /mnt/%[1]s; {
	echo 'PRAGMA journal_mode=%[1]s; PRAGMA synchronous=extra; CREATE TABLE t (n INTEGER PRIMARY KEY, b); CREATE INDEX i ON t (b);'
	yes "BEGIN; INSERT INTO t (b) VALUES (randomblob(3000)); UPDATE t SET b = randomblob(3000) WHERE n %% 7 = abs(random()) %% 7;
		COMMIT; SELECT 'done', max(n) FROM t;"
} | sqlite3 -bail db`

// powerCuts cuts the power under a sandbox and two databases at once, since each power cut costs a boot.
func powerCuts(t *testing.T, v *rig.VM) {
	for round := range *powerRounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			v := v.For(t)
			workspace := fmt.Sprintf("s3://demo/power%d", round)
			v.Sh(`mkdir -p old; for i in $(seq 8); do head -c 1M < <(yes old) > old/$i; done
				grantfs ws import --workspace ` + workspace + "/files old").OK()
			noTimedCuts(t, v)
			sandbox := v.Script("grantfs run -i --workspace " + workspace + "/files --write / alpine -- sh -ec '" + replaceFiles + "'").Start()
			sandbox.Await("waiting")
			v.Sh("echo 'publish_every: 1s' > /etc/grantfs/node.yaml").OK()
			databases := map[string]*rig.Process{"delete": nil, "wal": nil}
			for mode := range databases {
				databases[mode] = v.Script(fmt.Sprintf(transact, mode, mint(v, workspace+"/"+mode, ""))).Start()
			}
			for _, database := range databases {
				database.Await("done|5\n")
			}
			sandbox.Send("\n")
			sandbox.Await("ready")

			v.CutPower()
			v.Boot()

			v.Until("! systemctl is-active grantfs-recover")
			v.Sh(`systemctl show --value --property Result grantfs-recover; ctr containers ls --quiet | sed -n /^grantfs-/p
				find /var/lib/grantfs/runs /var/lib/containerd/*overlayfs/grantfs -mindepth 1`).Prints("success")
			for _, run := range runs(t, v)[:3] {
				if run.Exit == nil || run.Exit.Stop != receipt.Crashed {
					t.Fatalf("the run on %s is %s with %+v", run.Workspace, run.State, run.Exit)
				}
				name := strings.TrimPrefix(run.Workspace.String(), workspace+"/")
				t.Run(name, func(t *testing.T) {
					if run.Kind == api.KindSandbox {
						checkFiles(t, v.For(t), run)
					} else {
						checkDatabase(t, v.For(t), run, databases[name].Output())
					}
				})
			}
		})
	}
}

// heldChanges returns what the bucket holds for a run, and checks that the run's summary names the same paths.
func heldChanges(t *testing.T, v *rig.VM, run api.Run) (held []api.Effect) {
	var shown, want []string
	for _, e := range decode[struct{ Held []receipt.Event }](t, v, "grantfs runs show --json "+run.ID).Held {
		shown = append(shown, e.Path)
	}
	type difference struct {
		api.Effect
		Held string
	}
	for _, d := range decode[[]difference](t, v, "grantfs runs diff --stat --json "+run.ID) {
		if d.Held != "" {
			held, want = append(held, d.Effect), append(want, d.Path)
		}
	}
	slices.Sort(shown)
	if slices.Sort(want); !slices.Equal(shown, want) {
		t.Errorf("the summary of the run on %s has %q as held, and the bucket %q", run.Workspace, shown, want)
	}
	return held
}

// incomplete returns the paths of the held files that are marked incomplete.
func incomplete(held []api.Effect) (paths []string) {
	for _, e := range held {
		if e.After != nil && e.After.Incomplete {
			paths = append(paths, e.Path)
		}
	}
	return paths
}

// export copies a run's workspace from the bucket, and returns a command that changes to the copy's directory.
func export(v *rig.VM, run api.Run) string {
	v.Sh("rm -rf exported; grantfs ws export --workspace " + run.Workspace.String() + " exported").OK()
	return "cd exported; "
}

// checkFiles checks that each file of replaceFiles is either exact, or marked incomplete and impossible to apply.
func checkFiles(t *testing.T, v *rig.VM, run api.Run) {
	lost := incomplete(heldChanges(t, v, run))
	t.Logf("incomplete: %q", lost)
	const same = "same() { cmp $1 <(yes $2 | head -c 1M); }; "
	want := "new"
	if len(lost) > 0 {
		v.Sh("grantfs runs apply --force " + run.ID).Fails("incomplete")
		want = "old"
	}
	v.Sh(same + export(v, run) + "cat first last; for i in $(seq 8); do same $i " + want + "; done").Prints("first\nlast")

	v.Sh("rm -rf exported; grantfs ws export --run " + run.ID + " exported").Exits(min(len(lost), 1))
	script := []string{same + "cd exported; cat first last"}
	for name := range strings.FieldsSeq("1 2 3 4 5 6 7 8") {
		if slices.Contains(lost, name) {
			script = append(script, fmt.Sprintf("test -f %s.incomplete; test ! -e %[1]s", name))
		} else {
			script = append(script, "same "+name+" new")
		}
	}
	v.Sh(strings.Join(script, "; ")).Prints("first\nlast")
}

// checkDatabase runs SQLite's integrity check on what the recovery published. It then applies the held files that are
// complete, and checks that the database has every transaction that SQLite had reported.
func checkDatabase(t *testing.T, v *rig.VM, run api.Run, output string) {
	v.Sh(export(v, run) + "sqlite3 db 'PRAGMA integrity_check'").Prints("ok")
	held := heldChanges(t, v, run)
	lost := incomplete(held)
	t.Logf("%s: %d held, of which incomplete: %q", run.Workspace, len(held), lost)
	if len(lost) > 0 {
		v.Sh("grantfs runs discard " + run.ID + " " + strings.Join(lost, " ")).OK()
	}
	if len(held) > len(lost) {
		v.Sh("grantfs runs apply " + run.ID).OK()
	}
	done := strings.Count(output, "done|")
	v.Sh(export(v, run) + fmt.Sprintf("sqlite3 db 'PRAGMA integrity_check; SELECT min(max(n), %d) FROM t'", done)).Prints(fmt.Sprint("ok\n", done))
}
