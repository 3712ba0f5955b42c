package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// forked is a workspace of one case's own.
type forked struct {
	*rig.Rig
	dir string
}

func newForked(t *testing.T, r *rig.Rig) forked {
	return forked{r.For(t), strings.NewReplacer("/", "-", " ", "-", ",", "", "'", "").Replace(t.Name()) + "/"}
}

func (f forked) url() string { return rig.Workspace + "/" + f.dir }

// run runs a script in a sandbox that may write everything.
func (f forked) run(script string, flags ...string) rig.Result {
	return f.Grantfs(slices.Concat([]string{"run", "--workspace", f.url(), "--agent", rig.Agent, "--write", "/", "--capture", "off"},
		flags, []string{f.Busybox(), "--", "sh", "-ec", script})...)
}

// sh runs a script on the host, with the workspace's flag in $W.
func (f forked) sh(script string) rig.Result {
	return f.Sh(f.TempDir(), "W='--workspace "+f.url()+"'\n"+script)
}

func TestFork(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const look = `find . -path ./outputs -prune -o -print | sort | xargs stat -c '%N %A'; find . -type f | sort | xargs cat`

	t.Run("keeps what was there", func(t *testing.T) {
		f := newForked(t, r)
		f.Put(f.dir+"outside", "outside\n")
		f.run("mkdir -p d/e empty; echo a > a; echo b > d/b; echo c > d/e/c; ln -s a link; chmod 750 d a").OK()
		before := f.run(look, "--fork", "one").OK()
		f.run("echo later >> a; chmod 700 d; chmod 600 outside; mv d/e moved; rm d/b link; rmdir empty; mkdir -p new/dir link").OK()
		f.sh("echo x | grantfs ws put $W deep/er/file; echo y | grantfs ws put --workspace " + f.url() + "d other").OK()
		f.EmptyCache()
		f.run(look, "--fork", "one").Prints(before)
	})

	t.Run("shares its changes with its own runs only", func(t *testing.T) {
		f := newForked(t, r)
		f.run("mkdir d; echo a > a; echo b > d/b").OK()
		before := f.run(look).OK()
		res := f.run("echo more >> a; mv d e; mkdir d; echo > d/new; grantfs sync; echo again >> a; rm d/new", "--fork", "one")
		wantText(t, res.Exits(0).Stderr, "made fork one", "grantfs fork diff")
		f.sh("grantfs receipt get last | grantfs receipt verify -").OK()
		wantText(t, f.Grantfs("runs", "diff", "last").OK(), " a\n+more\n+again\n", "+++ b/e/b")
		f.EmptyCache()
		f.run("cat a e/b; ls d", "--fork", "one").Prints("a\nmore\nagain\nb")
		f.sh("grantfs ws cat $W --fork one e/b").Prints("b")
		f.run(look).Prints(before)
		f.run(look, "--fork", "two").Prints(before)
		f.sh("grantfs ws ls $W --fork three").Fails(`no fork "three"`)
	})
}
