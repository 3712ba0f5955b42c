package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// mountAll mounts the whole workspace for writing, and returns the token too.
func mountAll(r *rig.Rig, scope ...string) (*rig.Mount, string) {
	token := r.Mint(append([]string{"--write", "/"}, scope...)...)
	return r.Mount("--grant", token), token
}

// mountAwaitNoRuns waits until the node has finished all its runs.
func mountAwaitNoRuns(r *rig.Rig) {
	r.Eventually("the node's runs to finish", func() bool {
		left, _ := os.ReadDir(rig.StateDir + "/runs")
		return len(left) == 0
	})
}

// mountHoldOpen starts a program that has written "half" to a file and keeps it open.
func mountHoldOpen(r *rig.Rig, m *rig.Mount, name string) *rig.Process {
	p := r.Script(m.Dir, "exec 3>"+name+"; printf half >&3; exec 4>&3 4>&-; echo open; read -r || true").Start()
	p.Await("open")
	return p
}

func TestMountLifeCycle(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("old", "1")
	m, token := mountAll(r)
	r.Grantfs("mount", "--grant", token, m.Dir).Exits(1, "a workspace is mounted at")
	m.Sh(`cat old; mkdir sub; echo a > sub/a`).Prints("1")
	r.Eventually("runs show to name the staged file", func() bool {
		return strings.Contains(r.Grantfs("runs", "explain", "last", "sub/a").Stdout, "staged")
	})

	r.Put("outside", "2")
	m.Sh(`cd sub; grantfs sync; cat ../outside`).Prints("2")
	r.Holds("sub/a", "a\n")
	r.Command("grep", "-rF", token, rig.StateDir+"/runs", fmt.Sprintf("/proc/%d/cmdline", m.PID)).Run().Exits(1)

	busy := mountHoldOpen(r, m, "busy")
	m.Unmount().Exits(1, "busy", "--force")
	r.Grantfs("unmount", m.Path("sub")).Exits(1, "inside a mount")
	busy.Wait().OK()
	m.Unmount().Exits(0, "published")
	r.Holds("busy", "half")
	m.Unmount().Exits(1, "not in a grantfs mount")
	mountAwaitNoRuns(r)

	m, _ = mountAll(r)
	m.Sh(`echo b > b`).OK()
	r.Command("umount", m.Dir).Run().OK()
	mountAwaitNoRuns(r)
	r.Holds("b", "b\n")
}

func TestMountPublishesOnTimeAndSeesOtherRuns(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 50ms\nrefresh_every: 1h"})
	writer, _ := mountAll(r)
	reader, _ := mountAll(r)
	reader.Sh(`test ! -e news`).OK()
	open := mountHoldOpen(r, writer, "open")
	writer.Sh(`echo extra > news`).OK()
	r.Eventually("the other run to see the file", func() bool { return reader.Sh(`cat news`).Stdout == "extra\n" })
	if keys := r.Keys(""); !slices.Equal(keys, []string{"news"}) {
		t.Errorf("a timed cut published %q", keys)
	}
	open.Wait().OK()
}

func TestMountRefusedLeavesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token, dir := r.Mint("--read", "**"), r.TempDir()
	r.Grantfs("mount", "--grant", token, dir+"/absent").Exits(1, "no such file")
	r.Grantfs("mount", "--grant", token, "--agent", "other", dir).Exits(1, "other")
	r.Grantfs("mount", "--grant", token[:len(token)-10]+"AAAAAAAAAA", dir).Exits(1, "signature")
	r.Grantfs("grant", "revoke", token).OK()
	r.Grantfs("mount", "--grant", token, "--foreground", dir).Exits(1, "revoked")
	requests := r.Proxy.Requests(s3proxy.Not(s3proxy.Key(".grantfs/revoked/")))
	if _, err := os.Stat(rig.StateDir + "/runs"); err == nil || len(requests) > 0 {
		t.Errorf("a refused start made a directory, or the requests %v", requests)
	}
}

func TestMountForLooking(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m, _ := mountAll(r)
	m.Sh(`printf '#!/bin/sh\necho ran' > tool; chmod +x tool; ln -s tool link`).OK()
	m.Unmount().OK()

	m = r.Mount("--workspace", rig.Workspace)
	m.Sh(`readlink link`).Prints("tool")
	m.Sh(`cat link`).Fails("Too many levels")
	m.Sh(`./tool`).Fails("Permission denied")
	m.Sh(`touch new`).Fails("Read-only")
	r.Mount("--workspace", rig.Workspace, "--follow-links").Sh(`tail -1 link`).Prints("echo ran")

	review, _ := mountAll(r, "--mode", "review")
	review.Sh(`echo proposed > new; rm link`).OK()
	review.Unmount().OK()
	r.Mount("--run", "last").Sh(`cat new; ls`).Prints("proposed\nnew\ntool")
}

func TestMountInterruptedOrForced(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("open", "good")
	dir := r.TempDir()
	p := r.Command("grantfs", "mount", "--foreground", "--grant", r.Mint("--write", "/"), dir).Start()
	p.Await("mounted at")
	r.Sh(dir, `echo a > a`).OK()
	p.Signal(syscall.SIGINT)
	p.Wait().Exits(0, "published")
	r.Holds("a", "a\n")

	m, _ := mountAll(r)
	m.Sh(`echo b > b`).OK()
	open := mountHoldOpen(r, m, "open")
	r.Grantfs("unmount", "--force", m.Dir).Exits(75, "held")
	open.Wait()
	r.Holds("b", "b\n")
	r.Holds("open", "good")
}

func TestMountWithoutRoot(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("file", "seen")
	home := r.TempDir()
	r.Sh("/", `echo grantfs:x:4321:member >> /etc/group; echo member:x:4321:4321::`+home+`:/bin/sh >> /etc/passwd
		mkdir `+home+`/mnt; chown -R member `+home+`
		mknod -m 666 `+home+`/fuse c 10 229`).OK()
	r.Bind(home+"/fuse", "/dev/fuse") // as distributions have it, and containers may not
	r.Grantd.Restart()
	member := func(script string) rig.Result {
		return r.Command("setpriv", "--reuid=member", "--regid=4321", "--init-groups", "env", "-u", "XDG_STATE_HOME", "HOME="+home,
			"sh", "-ec", "cd; "+script).Run()
	}
	const mount = "grantfs mount --workspace " + rig.Workspace + " mnt; "
	member(mount + `cat mnt/file; test -d .local/state/grantfs/runs; grantfs unmount mnt; ls mnt`).Prints("seen")
	r.Grantfs("ws", "put", "--grant", r.Mint("--mode", "review"), "outputs/draft", "/etc/group").OK()
	member(`grantfs mount --run ` + lastRun(r).ID + ` mnt; ls mnt/outputs; grantfs unmount mnt`).Prints("draft")

	member(mount).OK()
	r.Check(syscall.Kill(r.PIDs("grantfs", "mount")[0], syscall.SIGKILL))
	r.Eventually("the dead mount to go", func() bool { return len(r.Leftovers()) == 0 })
}

func TestMountRevoked(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("cached", "1")
	parent := r.Mint("--write", "/")
	m := r.Mount("--grant", r.Grantfs("grant", "delegate", parent, "--agent", "child", "--write", "/").OK())
	m.Sh(`cat cached; echo staged > new`).Prints("1")
	id := lastRun(r).ID

	r.Grantd.Restart()
	r.Grantfs("grant", "revoke", parent).OK()
	r.Eventually("reads to fail", func() bool { return r.Command("cat", m.Path("cached")).Run().Status != 0 })
	r.Command("touch", m.Path("later")).Run().Fails("Permission denied")
	m.Sync().Exits(77, "revoked")
	r.Eventually("the run to end before its unmount", func() bool { return lastRun(r).State == api.StateFinished })
	m.Unmount().Exits(77, "held")
	if _, published := r.Lookup("new"); published {
		t.Error("a revoked run published")
	}
	r.Grantfs("runs", "apply", id).OK()
	r.Holds("new", "staged\n")
}

func TestMountExpires(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("open", "good")
	extended, token := mountAll(r, "--ttl", shortTTL)
	r.Grantfs("grant", "extend", token, "--ttl", "1h").OK()
	m, _ := mountAll(r, "--ttl", shortTTL)
	m.Sh(`echo closed > closed`).OK()
	open := mountHoldOpen(r, m, "open")

	r.Eventually("the grant to run out", func() bool { return lastRun(r).State == api.StateFinished })
	open.Wait()
	r.Command("cat", m.Path("closed")).Run().Fails("Permission denied")
	m.Unmount().Exits(77)
	r.Holds("closed", "closed\n")
	r.Holds("open", "good")
	extended.Sh(`echo alive > alive`).OK()
}

func TestMountFreezesWhileCutOff(t *testing.T) {
	r := rig.New(t, rig.Options{Node: quickFreeze})
	m, _ := mountAll(r)
	m.Sh(`ls`).OK()
	r.Grantd.Signal(syscall.SIGSTOP) // silent, with its connections open
	defer r.Grantd.Signal(syscall.SIGCONT)
	r.Eventually("writes to wait", func() bool {
		return r.Command("timeout", "-s", "KILL", "1", "touch", m.Path("probe")).Run().Status == 137
	})
	waiting := r.Script(m.Dir, `echo thawed > file`).Start()
	r.Grantd.Signal(syscall.SIGCONT)
	waiting.Wait().OK()
	m.Unmount().OK()
	r.Holds("file", "thawed\n")
}

func TestMountAsksAndDelegates(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("docs/guide", "text")
	token := r.Mint("--write", "src", "--may-ask")
	m := r.Mount("--grant", token)
	m.Sh(`test ! -e docs/guide; ! touch top`).OK()
	if shown := m.Sh(`grantfs whoami`).OK(); strings.Contains(shown, "--read top") || !strings.Contains(shown, "--write top") {
		t.Errorf("whoami does not explain the refusal:\n%s", shown)
	}

	decide := func(verb string) {
		var pending []api.ScopeRequest
		r.Eventually("the request", func() bool {
			r.Check(json.Unmarshal([]byte(r.Grantfs("requests", "ls", "--json").OK()), &pending))
			return len(pending) > 0
		})
		r.Grantfs("requests", verb, pending[0].ID).OK()
	}
	const ask = `grantfs ask --read docs --reason "to follow the guide" >&2; cat docs/guide`
	asking := r.Script(m.Dir, ask).Start()
	decide("deny")
	asking.Wait().Exits(1, "denied")
	asking = r.Script(m.Dir, ask).Start()
	r.Grantd.Restart()
	decide("approve")
	asking.Wait().Prints("text")

	child := m.Sh(`grantfs delegate --agent reader --read docs`).OK()
	r.Grantfs("ws", "cat", "--grant", child, "docs/guide").Prints("text")
	m.Sh(`grantfs delegate --agent reader --read '**'`).Exits(1, "parent")
}

func TestMountOutlastsTheStore(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_deadline: 500ms"})
	r.Put("cached", "1")
	m, _ := mountAll(r)
	m.Sh(`cat cached`).Prints("1")
	r.Store.Kill()
	m.Sh(`cat cached; mkdir dir; echo new > dir/new; printf 2 >> cached; cat cached`).Prints("112")
	m.Sync().Exits(75, "not published")
	m.Unmount().Exits(75, "dir/new")
	r.Grantfs("recover", "--timeout", "100ms").Exits(75, "cannot finish run")

	r.Store.Start()
	mountAwaitNoRuns(r)
	r.Holds("dir/new", "new\n")
	r.Holds("cached", "12")
}

func TestMountConflictIsStatus75(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("file", "base")
	first, _ := mountAll(r)
	second, _ := mountAll(r)
	first.Sh(`echo first >> file`).OK()
	second.Sh(`echo second >> file`).OK()
	r.Proxy.Inject(s3proxy.LostReply, s3proxy.Is(s3proxy.Put, s3proxy.Complete), s3proxy.Every(2))
	first.Unmount().OK()
	second.Sync().Exits(75, "held")
	second.Unmount().Exits(75, "held")
	r.Holds("file", "basefirst\n")
}
