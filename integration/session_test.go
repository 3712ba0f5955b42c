package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

// startSession starts a session of the busybox image in the rig's workspace, and returns its id.
func startSession(r *rig.Rig, name string, flags ...string) string {
	return strings.TrimSpace(r.Grantfs(slices.Concat([]string{"run", "-d", "--name", name, "--workspace", rig.Workspace}, flags, []string{r.Busybox()})...).OK())
}

func inSession(r *rig.Rig, name, script string) rig.Result {
	return r.Grantfs("exec", name, "--", "sh", "-ec", script)
}

// sessionState returns the state of one of root's sessions, or "" if it has ended.
func sessionState(r *rig.Rig, name string) api.SessionState {
	var all []api.Session
	r.Check(json.Unmarshal([]byte(r.Grantfs("ps", "--json").OK()), &all))
	if i := slices.IndexFunc(all, func(s api.Session) bool { return s.Name == name }); i >= 0 {
		return all[i].State
	}
	return ""
}

func awaitSession(r *rig.Rig, name string, state api.SessionState) {
	r.Eventually(fmt.Sprintf("session %s to be %q", name, state), func() bool { return sessionState(r, name) == state })
}

// awaitNoSandbox waits until the node has nothing left of any sandbox.
func awaitNoSandbox(r *rig.Rig) {
	r.Eventually("no container, shim or run directory to be left", func() bool {
		runs, _ := os.ReadDir(rig.StateDir + "/runs")
		return len(runs)+len(r.Shims("-address")) == 0 && r.Ctr("containers", "ls", "-q").OK() == ""
	})
}

func subtests(t *testing.T, r *rig.Rig, tests map[string]func(*testing.T, *rig.Rig)) {
	for name, test := range tests {
		passed := t.Run(name, func(t *testing.T) {
			test(t, r.For(t))
			awaitNoSandbox(r.For(t))
		})
		if !passed { // it may have left a sandbox that would fail the others
			return
		}
	}
}

// These run as root with no service, so each command does the service's work itself.
func TestSessions(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "lost_after: 20s"})
	r.Put("src/a", "one\n")
	subtests(t, r, map[string]func(*testing.T, *rig.Rig){
		"commands": sessionCommands, "main command": sessionMainCommand, "pause": sessionPause, "idle": sessionIdle, "ports": sessionPorts,
		"revocation": sessionRevocation, "others": sessionOtherSandboxes,
	})
}

func sessionCommands(t *testing.T, r *rig.Rig) {
	id := startSession(r, "dev", "--read", "src", "--write", "build", "-e", "KEPT=yes")
	inSession(r, "dev", "cat src/a; echo $KEPT $PWD; echo note > /tmp/note; (sleep 600 &)").Prints("one\nyes /workspace")
	inSession(r, id[:8], "cat /tmp/note; pidof sleep | wc -w").Prints("note\n1")
	inSession(r, "dev", "echo oops >&2; touch src/b || exit 3").Exits(3, "oops", "Permission denied")
	r.Grantfs("exec", "-e", "KEPT=no", "-w", "src", "-u", "65534", "dev", "--", "sh", "-c", "echo $KEPT $PWD $(id -u)").Prints("no /workspace/src 65534")
	r.Sh("/", "head -c 3000000 /dev/urandom > /tmp/random; grantfs exec -i dev -- cat < /tmp/random | cmp - /tmp/random").OK()
	r.Sh("/", "grantfs exec dev -- yes | head -1 || test $? = 141").Prints("y")
	r.Grantfs("exec", "-t", "dev", "--", "sh", "-c", "test -t 1 && stty size").Prints("24 80")
	r.Grantfs("exec", "dev", "--", "nosuch").Exits(127, "nosuch")

	trapping := r.Command("grantfs", "exec", "dev", "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; sleep 600 & wait").Start()
	trapping.Await("ready")
	trapping.Signal(syscall.SIGTERM)
	trapping.Wait().Exits(9)
	// A sandbox cannot take the first process's place, whose commands go unrecorded.
	inSession(r, "dev", "cat /proc/1/environ").Exits(1, "Permission denied")

	r.Grantfs("run", "-d", "--name", "dev", "--workspace", rig.Workspace, r.Busybox()).Exits(125, "already has a sandbox", "grantfs stop dev")
	r.Grantfs("exec", "nosuch", "--", "true").Exits(125, `no sandbox "nosuch"`, "grantfs ps")
	inSession(r, "dev", "mkdir -p build; echo last > build/last").OK()
	r.Grantfs("stop", "dev").Exits(0, "exit 0", "build/last")
	r.Holds("build/last", "last\n")
	wantText(t, verifiedReceipt(r, "dev"), "cat src/a; echo $KEPT", `"status": 3`, "fs/tmp/note", `"session": "`+id)
	inSession(r, "dev", "true").Exits(125, "sandbox dev has ended")
	r.Grantfs("stop", "dev").Exits(0, "already ended")
}

func sessionMainCommand(t *testing.T, r *rig.Rig) {
	run := func(name string, command ...string) rig.Result {
		return r.Grantfs(append([]string{"run", "-d", "--name", name, "--workspace", rig.Workspace, r.Busybox(), "--"}, command...)...)
	}
	run("job", "sh", "-c", "echo begun; until test -e /go; do sleep 0.05; done; echo done; exit 4").OK()
	logs := r.Command("grantfs", "logs", "-f", "job").Start()
	logs.Await("begun")
	inSession(r, "job", "touch /go") // its reply may end with the sandbox
	logs.Wait().Prints("begun\ndone")
	awaitSession(r, "job", "")
	wantText(t, r.Grantfs("runs", "show", "job").OK(), "exit 4", "echo begun")

	run("job", "sh", "-c", "trap 'echo saved > outputs/saved; exit' TERM; echo ready; sleep 600 & wait").OK()
	r.Eventually("the trap", func() bool { return strings.Contains(r.Grantfs("logs", "job").OK(), "ready") })
	r.Grantfs("stop", "--grace", "5m", "job").OK()
	r.Holds("outputs/saved", "saved\n")

	run("quick", "true").OK()
	run("missing", "nosuch").Exits(125, "cannot start the command", "nosuch")
	r.Grantfs("run", "-d", "--workspace", rig.Workspace, "--user", "nosuch", r.Busybox()).Exits(125, `cannot run as "nosuch"`)
	r.Grantfs("run", "-d", "-t", "--workspace", rig.Workspace, r.Busybox()).Exits(2, "grantfs exec -it")
	awaitSession(r, "quick", "")
	wantEqual(t, "a session that did not start", sessionState(r, "missing"), "")
}

// keptFiles prints all that a pause must keep.
const keptFiles = `cd /; find root home opt workspace/w workspace/outputs/own -exec stat -c '%n %F %a %u %h' {} + | grep -v directory | sort
stat -c '%n %s %Y' workspace/w/cache/sparse workspace/w/cache/deep/tool; stat -c '%a %u' workspace/w/cache/deep
cat root/.ssh/id home/.env opt/link workspace/w/cache/deep/tool workspace/w/cache/same workspace/outputs/own; readlink workspace/w/cache/link
dd if=workspace/w/cache/sparse bs=1 skip=9000000000 count=4 2>/dev/null; test ! -e bin/vi; echo $KEPT`

func sessionPause(t *testing.T, r *rig.Rig) {
	startSession(r, "dev", "--write", "w", "--scratch", "cache", "-e", "KEPT=yes")
	inSession(r, "dev", `mkdir -p /root/.ssh /home /opt w/cache/deep; rm /bin/vi
		echo key > /root/.ssh/id; chmod 600 /root/.ssh/id; echo A=b > /home/.env; chown 7 /home/.env; ln -s /home/.env /opt/link
		echo tool > w/cache/deep/tool; chmod 751 w/cache/deep/tool; touch -d 2020-01-01 w/cache/deep/tool; ln w/cache/deep/tool w/cache/same
		ln -s deep w/cache/link; chown 7 w/cache/deep; chmod 750 w/cache/deep; echo published > w/file; echo mine > outputs/own
		echo far | dd of=w/cache/sparse bs=1 seek=9000000000 2>/dev/null`).OK()
	before := inSession(r, "dev", keptFiles).OK()
	captures := len(r.Keys("outputs/rootfs/"))
	for range 2 {
		r.Grantfs("pause", "dev").OK()
		r.Holds("w/file", "published\n")
		awaitNoSandbox(r)
		r.Grantfs("runs", "resume", "dev").Exits(125, "its session was paused")
		r.EmptyCache()
		wantEqual(t, "the files after a pause", inSession(r, "dev", keptFiles).OK(), before)
	}
	inSession(r, "dev", "echo changed >> outputs/own").OK()
	wantEqual(t, "scratch paths in the bucket", len(r.Keys("w/cache")), 0)
	wantEqual(t, "captures of pauses", len(r.Keys("outputs/rootfs/")), captures)

	inSession(r, "dev", "echo result > /tmp/result").OK()
	r.Grantfs("pause", "dev").OK()
	r.Grantfs("stop", "dev").OK()
	wantText(t, verifiedReceipt(r, "dev"), "fs/tmp/result", `"as": "resume"`)
	r.Eventually("the archives to be deleted", func() bool { return len(r.Keys(".grantfs/sessions/")) == 0 })
}

func sessionIdle(t *testing.T, r *rig.Rig) {
	startSession(r, "idle", "--idle", "3s")
	inSession(r, "idle", "echo kept > /note; (until test -e /go; do sleep 0.05; done >/dev/null 2>&1 &)").OK()
	// A session beside it shows that the time has passed.
	startSession(r, "other", "--idle", "4s")
	awaitSession(r, "other", api.SessionPaused)
	wantEqual(t, "a session with a process", sessionState(r, "idle"), api.SessionRunning)
	inSession(r, "idle", "touch /go").OK()
	awaitSession(r, "idle", api.SessionPaused)
	awaitNoSandbox(r)

	// Each of these meets the session running, pausing or paused.
	r.Sh("/", `for i in 1 2 3; do (for pause in 2.98 3 0; do grantfs exec idle -- sh -c 'echo >> /count'; sleep $pause; done) & done; wait`).OK()
	inSession(r, "idle", "cat /note; wc -l < /count").Prints("kept\n9")

	inSession(r, "idle", "echo x > /.wh.odd").OK()
	r.Eventually("a pause that would lose a file to be refused", func() bool {
		return strings.Contains(r.Grantfs("runs", "show", "idle").OK(), "/.wh.odd would be lost")
	})
	wantEqual(t, "its state", sessionState(r, "idle"), api.SessionRunning)
	r.Grantfs("stop", "idle").OK()
	r.Grantfs("stop", "--drop", "other").OK()
}

// echoLine sends a line through a port of this machine, and returns the answer, or "" if there is no server.
func echoLine(address string) string {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "ping\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return line
}

func sessionPorts(t *testing.T, r *rig.Rig) {
	r.Grantfs("run", "-d", "--name", "web", "--workspace", rig.Workspace, "--expose", "18080:80", "--expose", "7000", r.Busybox(), "--",
		"sh", "-c", "nc -ll -p 7000 -e cat & httpd -f -p 127.0.0.1:80 -h src").OK()
	page := func() bool {
		resp, err := http.Get("http://127.0.0.1:18080/a")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body) == "one\n"
	}
	r.Eventually("the page", page)
	// This reply has no length, so only the end of the connection ends it.
	wantText(t, r.Sh("/", "curl -s http://127.0.0.1:18080/missing").OK(), "404 Not Found")
	r.Eventually("both directions of one connection", func() bool { return echoLine("127.0.0.1:7000") == "ping\n" })
	wantEqual(t, "another address of this machine", echoLine("127.0.0.2:7000"), "")
	r.Grantfs("run", "--workspace", rig.Workspace, "--expose", "7000", r.Busybox()).Exits(125, "cannot expose port 7000", "HOSTPORT:7000")
	r.Grantfs("run", "--grant", r.Mint("--expose", "80"), "--expose", "7001:81", r.Busybox()).Exits(125, "does not expose port 81")
	r.Grantfs("run", "--workspace", rig.Workspace, "--expose", "80,443", r.Busybox()).Exits(2, "HOSTPORT:]PORT")

	r.Grantfs("pause", "web").OK()
	r.Eventually("a connection to wake the session", page)
	r.Grantfs("stop", "--grace", "1ms", "web").OK()
	wantText(t, verifiedReceipt(r, "web"), `"exposed"`, "port 80")
	r.Eventually("the ports to be closed", func() bool { return len(r.PIDs("grantfs", "forward-ports")) == 0 })

	foreground := r.Command("grantfs", "run", "--workspace", rig.Workspace, "--expose", "127.0.0.2:7002:7000", r.Busybox(), "--", "nc", "-l", "-p", "7000", "-e", "cat").Start()
	r.Eventually("a foreground sandbox's port", func() bool { return echoLine("127.0.0.2:7002") == "ping\n" })
	foreground.Wait().OK()
}

func sessionRevocation(t *testing.T, r *rig.Rig) {
	token := r.Mint("--read", "src")
	for _, name := range []string{"live", "paused"} {
		r.Grantfs("run", "-d", "--name", name, "--grant", token, r.Busybox()).OK()
	}
	r.Grantfs("pause", "paused").OK()
	command := r.Command("grantfs", "exec", "live", "--", "sh", "-c", "echo ready; sleep 600").Start()
	command.Await("ready")
	r.Grantfs("grant", "revoke", token).OK()
	command.Wait().Exits(125, "has ended")
	wantText(t, r.Grantfs("runs", "show", "live").OK(), "exit 77, revoked")
	inSession(r, "paused", "true").Exits(125, "was revoked")
	r.Grantfs("stop", "paused").OK()
	wantEqual(t, "its state", sessionState(r, "paused"), "")
}

func sessionOtherSandboxes(_ *testing.T, r *rig.Rig) {
	job := r.Sandbox(r.Mint(), r.Busybox(), "trap 'exit 5' TERM; echo ready; sleep 600 & wait").Start()
	job.Await("ready")
	inSession(r, "last", "true").Exits(125, "not a session", "run -d")
	r.Grantfs("stop", "--grace", "5m", "last").OK()
	job.Wait().Exits(5)
}

func TestServiceForOtherUsers(t *testing.T) {
	const policy = `access:
  - names: nobody
    mint: {read: s3://demo/src, write: s3://demo/outputs, images: [%q], expose: 3000-3999, memory: 1Gi}
`
	r := rig.New(t, rig.Options{Grantd: "policy: " + policyFile, Files: map[string]string{policyFile: ""}})
	r.WriteFile(policyFile, fmt.Sprintf(policy, r.Busybox()))
	r.Grantd.Restart()
	r.Put("src/a", "one\n")
	r.Put("private/b", "two\n")
	home := r.TempDir()
	r.Sh(home, `cp "$(command -v grantfs)" .`).OK()
	as := func(user string, args ...string) *rig.Cmd {
		return r.Command(append([]string{"setpriv", "--reuid=" + user, "--regid=65534", "--clear-groups", home + "/grantfs"}, args...)...)
	}
	nobody := func(args ...string) rig.Result { return as("nobody", args...).Run() }
	run := func(args ...string) []string { return append([]string{"run", "--workspace", rig.Workspace}, args...) }
	nobody(run(r.Busybox())...).Exits(125, "cannot reach containerd", "grantfs serve")
	service := r.Serve()
	r.Grantfs("serve", "--listen", "127.0.0.1:7481").Exits(1, "another service listens")
	r.Grantfs("serve", "--listen", ":7481").Exits(1, "without TLS")

	nobody(run(r.Busybox(), "--", "sh", "-c", "ls; cat src/a > outputs/copy; echo kept > /tmp/note; exit 3")...).Exits(3, "outputs/copy")
	r.Holds("outputs/copy", "one\n")
	r.Grantfs("logs", "-f", "last").Prints("outputs\nsrc")
	nobody("runs", "replay", "last").Exits(0, "1 of 1 output matched")
	nobody("runs", "resume", "last", "--", "cat", "/tmp/note").Prints("kept")
	nobody(run("--read", "private", r.Busybox())...).Exits(125, "the policy does not let nobody")
	nobody(run("-d", "--read", "src", "--expose", "8080", r.Busybox())...).Exits(125, "expose port 8080")
	other := r.Registry(rig.Image{Name: "other"})
	nobody(run("-d", other)...).Exits(125, "may not run the image", "images")
	nobody("run", "-d", "--grant", r.Mint("--read", "private"), r.Busybox()).Exits(125, "its audience is builder")
	nobody("run", "--grant", r.Mint("--agent", "nobody", "--read", "private", "--image", other), other, "--", "cat", "private/b").Prints("two")

	nobody(run("-d", "--name", "dev", r.Busybox())...).OK()
	as("daemon", "exec", "dev", "--", "true").Run().Exits(125, "daemon has no sandbox")
	as("daemon", "stop", strings.TrimSpace(nobody(run("-d", "--name", "second", r.Busybox())...).OK())).Run().Exits(1, "daemon has no sandbox")

	// Neither a session, nor a command in it, nor a foreground sandbox notices that the service was away.
	const waiting = "echo before; until test -e /workspace/src/go; do sleep 0.05; done; echo after"
	command, foreground := as("nobody", "exec", "dev", "--", "sh", "-c", waiting).Start(), as("nobody", run(r.Busybox(), "--", "sh", "-c", waiting)...).Start()
	command.Await("before")
	foreground.Await("before")
	service.Restart()
	r.Sh("/", "echo | grantfs ws put --workspace "+rig.Workspace+" src/go").OK()
	command.Wait().Prints("before\nafter")
	foreground.Wait().Prints("before\nafter")
	nobody("stop", "dev", "second").OK()

	// The service is no way for an agent to publish its own held changes.
	conflicted := as("nobody", "run", "--grant", r.Mint("--agent", "nobody", "--write", "shared"), "-i", r.Busybox(), "--",
		"sh", "-c", "mkdir -p shared; echo mine > shared/f; echo ready; read go").Start()
	conflicted.Await("ready")
	r.Put("shared/f", "theirs\n")
	conflicted.Send("\n")
	conflicted.Wait().Exits(75)
	nobody("runs", "resume", "last", "--grant", r.Mint("--agent", "nobody", "--write", "shared", "--read", "outputs"), "--", "true").Exits(125, `"nobody" made them`)

	token := r.Mint("--agent", "nobody")
	revoked := as("nobody", "run", "--grant", token, r.Busybox(), "--", "sh", "-c", "echo ready; sleep 600").Start()
	revoked.Await("ready")
	r.Grantfs("grant", "revoke", token).OK()
	revoked.Wait().Exits(77, "revoked")
	service.Stop()
	awaitNoSandbox(r)
}
