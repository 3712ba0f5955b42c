package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// onGVisor is a command that fails on any other kernel.
const onGVisor = "dmesg | grep -q 'Starting gVisor'"

func mintGVisor(r *rig.Rig, scope ...string) string {
	return r.Mint(append(scope, "--isolation", "gvisor")...)
}

// runGVisor prepares `grantfs run` for a script that stops at its first failure.
func runGVisor(r *rig.Rig, token, image, script string) *rig.Cmd {
	return r.Command("grantfs", "run", "-i", "--grant", token, image, "--", "sh", "-ec", onGVisor+"; "+script)
}

func TestGVisorMainJob(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		for _, name := range []string{"src/main.c", "src/listed.c", "src/key.pem"} {
			r.Put(name, name+"\n")
		}
		token := mintGVisor(r, "--read", "src", "--deny", "*.pem", "--write", "build")
		const script = `ls -l src >&2; cat src/main.c > build/copy; echo note > /tmp/note; mkfifo build/pipe
			cat src/key.pem || echo > src/main.c || grantfs whoami | grep -q -- '--write src'
			mkdir build/d; ln -s ../copy build/d/link; echo '#!/bin/sh' > build/d/a; chmod 755 build/d/a; mv build/d build/e; build/e/a; exit 3`
		// runsc would keep the root in its memory, if it saw the annotations.
		hints := []string{"--annotation", "dev.gvisor.spec.rootfs.type=bind", "--annotation", "dev.gvisor.flag.overlay2=all:memory"}
		for _, client := range []*rig.Cmd{
			runGVisor(r, token, r.Busybox(), script),
			r.Sandbox(token, r.Busybox(), onGVisor+";"+script, "--user", "1000"),
			r.CtrSandbox(token, r.Busybox(), onGVisor+";"+script, hints...),
		} {
			client.Run().Exits(3, "No such file", "Permission denied")
			r.Holds("build/copy", "src/main.c\n")
			r.Holds("outputs/rootfs/"+sandboxRuns(r)[0].ID+"/fs/tmp/note", "note\n")
			wantEvents(t, lastReceipt(r), "read src/main.c", "!read src/listed.c", "refused src/main.c", "published build/e/a",
				"published build/e/link", "skipped any FIFO or socket")
			r.Sandbox(token, r.Busybox(), "rm -r build/*").Run().OK()
			if keys := r.Keys("outputs/rootfs/" + sandboxRuns(r)[0].ID); len(keys) > 0 {
				t.Errorf("a run that left its root alone captured %q", keys)
			}
		}
		sandboxNoTrace(r)
	})
}

func TestGVisorUnderDocker(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.StartDocker(rig.DockerOptions{})
	r.Docker(slices.Concat([]string{"run", "--rm"}, rig.GrantFlags(mintGVisor(r)), []string{r.DockerPull(rig.Image{Name: "plain"}),
		"sh", "-ec", onGVisor + "; echo work | tee outputs/a > /tmp/note; grantfs whoami >&2; ip -o link | cut -d: -f2"})...).Prints("lo")
	r.Holds("outputs/a", "work\n")
	r.Holds("outputs/rootfs/"+sandboxRuns(r)[0].ID+"/fs/tmp/note", "work\n")
}

func TestGVisorPublishesEveryByte(t *testing.T) {
	r := rig.New(t, rig.Options{})
	runGVisor(r, mintGVisor(r, "--write", "/"), r.Debian(), `exec python3 -c '
import mmap, os, sqlite3
db = sqlite3.connect("db")
db.executescript("pragma journal_mode=wal; create table t(a); insert into t values (1), (2)")
kept = []
for path in "mapped", "/tmp/mapped":
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, 4 << 20)
    kept.append(mmap.mmap(fd, 0))
    os.close(fd)
    kept[-1].write(b"x" * (4 << 20))
os.write(os.open("open", os.O_WRONLY | os.O_CREAT), b"never closed")
os._exit(0)'`).Run().OK()
	for _, key := range []string{"mapped", "outputs/rootfs/" + sandboxRuns(r)[0].ID + "/fs/tmp/mapped"} {
		if r.Get(key) != strings.Repeat("x", 4<<20) {
			t.Errorf("%s is not what was written through the mapping", key)
		}
	}
	r.Holds("open", "never closed")
	r.Sandbox(r.Mint("--write", "/"), r.Debian(), `python3 -c 'import sqlite3; print(*sqlite3.connect("db").execute("select sum(a) from t"))'`).
		Run().Prints("(3,)")
}

func TestGVisorClosesFilesWithTheWorkload(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 200ms"})
	box := sandboxStart(r, mintGVisor(r, "--write", "/"), "box", `set -e
		exec 3> open; echo part >&3
		echo closed > followed; exec 4< followed; echo more >> followed
		echo shortened > truncated; truncate -s 5 truncated
		echo ready; read _; grantfs sync; echo synced; read _`, "--rm")
	r.Eventually("a timed cut publishes the closed files", func() bool {
		followed, _ := r.Lookup("followed")
		truncated, _ := r.Lookup("truncated")
		return followed == "closed\nmore\n" && truncated == "short"
	})
	if _, stored := r.Lookup("open"); stored {
		t.Error("a timed cut took a file that is open for writing")
	}
	box.Send("\n")
	box.Await("synced")
	r.Holds("open", "part\n")
	box.Send("\n")
	box.Wait().OK()
}

func TestGVisorLosesNoUpdate(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("seen", "first\n")
	r.Put("stale", "first\n")
	box := sandboxStart(r, mintGVisor(r, "--write", "/"), "box", `set -e; cat seen stale; ls new || :; echo ready; read _
		grantfs sync; [ "$(cat seen new)" = "second
second" ]; echo mine > seen; grantfs sync; ls -l stale; echo mine > stale`, "--rm")
	for _, key := range []string{"seen", "stale", "new"} {
		r.Put(key, "second\n")
	}
	box.Send("\n")
	box.Wait().Exits(receipt.StatusUnpublished)
	r.Holds("seen", "mine\n")
	r.Holds("stale", "second\n")
}

func TestGVisorNetwork(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "egress_addresses: [127.0.0.1/32]", Files: map[string]string{
		"/etc/hosts": "127.0.0.1 localhost granted.test other.test\n",
	}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))
	defer server.Close()
	port := server.URL[strings.LastIndex(server.URL, ":"):]
	runGVisor(r, mintGVisor(r, "--egress", "granted.test"+port), r.Busybox(), `wget -qO- http://granted.test`+port+`
		wget -qO- http://other.test`+port+` || wget -Y off -qO- `+server.URL+` || echo refused
		echo own > /tmp/index.html; httpd -p 8080 -h /tmp; wget -Y off -qO- http://localhost:8080`).Run().Prints("hello\nrefused\nown")
	wantEvents(t, lastReceipt(r), "connected granted.test"+port, "refused other.test"+port)

	sandboxStart(r, mintGVisor(r, "--network", "open"), "open", onGVisor+" && echo ready; read _", "--rm").Wait().Exits(1)
}

func TestGVisorIsRequired(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := mintGVisor(r)
	r.Sandbox(r.Mint(), r.Busybox(), onGVisor).Run().Exits(1)
	child := runGVisor(r, token, r.Busybox(), "grantfs delegate --agent "+rig.Agent).Run().OK()
	r.Sandbox(child, r.Busybox(), onGVisor).Run().OK()
	r.Grantfs("grant", "mint", "--workspace", rig.Workspace, "--agent", rig.Agent, "--isolation", "kata").Exits(2, "choose gvisor")

	r.Sandbox(token, r.Busybox(), "true", "--annotation", "io.containerd.runc.v2.group=pod").Run().Fails("cannot run a pod or a group")
	r.CtrSandbox(token, r.Busybox(), "true", "--uidmap", "0:100000:65536", "--gidmap", "0:100000:65536").Run().Fails("in a user namespace")

	t.Setenv("PATH", strings.ReplaceAll(os.Getenv("PATH"), rig.RunscDir+":", ""))
	// The machine may have one of its own. The rig's mounts are private, so it is hidden only here.
	for own, err := exec.LookPath("runsc"); err == nil; own, err = exec.LookPath("runsc") {
		r.Check(syscall.Mount(os.DevNull, own, "", syscall.MS_BIND, ""))
		t.Cleanup(func() { r.Check(syscall.Unmount(own, 0)) })
	}
	r.Containerd.Restart()
	runGVisor(r, token, r.Busybox(), "true").Run().Exits(125, "this node has no runsc", "hint: install runsc")
	doctorFinds(t, r, "grantfs doctor", map[string]string{"runsc": "skipped: grants with --isolation gvisor cannot run here"})
	sandboxNoTrace(r)
}
