package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestMCPSandboxes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a", "one\n")
	r.Put("docs/guide", "read me\n")
	for name, test := range map[string]func(*testing.T, *rig.Rig){
		"commands": mcpCommands, "endings": mcpEndings, "asking": mcpAsking, "revocation": mcpRevocation, "inside": mcpInside,
		"crowd": mcpManyCommands,
	} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(func() { sandboxNoTrace(r.For(t)) })
			test(t, r.For(t))
		})
	}
}

func mcpCommands(t *testing.T, r *rig.Rig) {
	t.Setenv("HOST_ONLY", "leaked")
	other := r.Registry(rig.Image{Name: "other"})
	a := serveGrant(t, r.Mint("--read", "src", "--write", "build"), "--image", r.Busybox())
	a.offers("delegate delete edit list? read? run search? whoami? write")

	a.call("write", toolArgs{"path": "build/job.sh", "text": `cp src/a build/; cat; printf "[$HOST_ONLY]\377"; touch src/b; exit 3`})
	ran := a.call("run", toolArgs{"command": "sh build/job.sh"})
	wantEqual(t, "the status and output", fmt.Sprint(ran.Status, " ", ran.Stdout), `3 []\xff`)
	wantText(t, ran.Stderr, "Permission denied")
	wantText(t, ran.Summary, "published", "build/a", "--write src")
	wantEqual(t, "the command's file", a.call("read", toolArgs{"path": "build/a"}).Text, "one\n")

	a.call("run", toolArgs{"command": "echo kept > /tmp/note; (sleep 600 &)"})
	again := a.call("run", toolArgs{"command": "cat /tmp/note; pidof sleep | wc -w; echo > build/b"})
	wantEqual(t, "the next command", again.Run+" "+again.Stdout, ran.Run+" kept\n1\n")
	if !strings.Contains(again.Summary, "build/b") || strings.Contains(again.Summary, "build/a") {
		t.Errorf("the summary is not that of the one command:\n%s", again.Summary)
	}

	long := a.call("run", toolArgs{"command": "seq 200000"}).Stdout
	wantText(t, long, "1\n2\n3\n", "bytes cut here", "199999\n200000\n")
	if len(long) > 17<<10 {
		t.Errorf("got %d bytes of output", len(long))
	}

	a.refused("run", toolArgs{"command": "true", "image": other}, "--image")
	a.refused("run", toolArgs{"command": "true", "privileged": true}, "privileged")
	wantText(t, r.Grantfs("runs", "show", a.call("whoami", nil).Run).OK(), "run sh build/job.sh  (status 3 in run "+ran.Run, "failed: cannot run")
	if images := r.Ctr("images", "ls", "-q").OK(); strings.Contains(images, other) {
		t.Errorf("the client had an image pulled:\n%s", images)
	}
	r.Check(a.Close())
	wantText(t, verifiedReceipt(r, ran.Run), "sh build/job.sh", "build/a", "fs/tmp/note")
}

// endlessCommand is a command that publishes a file, leaves another for capture, and never ends.
func endlessCommand(name string) toolArgs {
	return toolArgs{"command": fmt.Sprintf("trap '' TERM; echo > /%s; touch outputs/%[1]s; grantfs sync; sleep 600", name)}
}

func mcpEndings(t *testing.T, r *rig.Rig) {
	token := r.Mint()
	a := serveGrant(t, token, "--image", r.Busybox())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled, other := a.start(ctx, "run", endlessCommand("cancelled")), a.start(t.Context(), "run", endlessCommand("other"))
	awaitKey(r, "outputs/cancelled")
	awaitKey(r, "outputs/other")
	cancel()
	<-cancelled
	r.Eventually("only the other command to be left", func() bool { return a.call("run", toolArgs{"command": "pidof sleep | wc -w"}).Stdout == "1\n" })
	late := a.call("run", toolArgs{"command": "sleep 600", "timeout": "1s"})
	wantEqual(t, "a timeout", fmt.Sprint(late.TimedOut, late.Status), "true 137")
	wantEqual(t, "replies of the other call", len(other), 0)
	capture := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("fs/other"))
	r.Check(a.cmd.Process.Signal(syscall.SIGQUIT))
	r.Eventually("the sandbox to be killed", func() bool { return capture.Hits() > 0 })
	for _, further := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		r.Check(a.cmd.Process.Signal(further))
	}
	capture.Remove()
	<-other
	r.Check(a.Close())
	sandboxNoTrace(r)

	// Closing the SDK's client would cancel its calls first, which a client that dies does not do.
	busy := func(name string) *rig.Process {
		server := r.Command("grantfs", "mcp", "--grant", token, "--image", r.Busybox()).Start()
		server.Send(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run","arguments":{"command":"` + endlessCommand(name)["command"].(string) + `"}}}
`)
		awaitKey(r, "outputs/"+name)
		return server
	}
	busy("orphan").Wait().OK()
	sandboxNoTrace(r)

	killed := busy("killed")
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	r.Eventually("the sandbox to be removed", func() bool { return r.Ctr("containers", "ls", "-q").OK() == "" })
	wantText(t, fmt.Sprint(r.Keys("outputs/rootfs/")), "/fs/killed")
}

func mcpManyCommands(t *testing.T, r *rig.Rig) {
	a := serveGrant(t, r.Mint("--read", "src"), "--image", r.Busybox())
	for i := range 6 {
		a.start(t.Context(), "run", endlessCommand(fmt.Sprint("crowd", i)))
	}
	r.Eventually("four commands", func() bool { return strings.Count(fmt.Sprint(r.Keys("outputs/")), "crowd") >= 4 })
	wantEqual(t, "a read meanwhile", a.call("read", toolArgs{"path": "src/a"}).Text, "one\n")
	wantEqual(t, "the containers", len(strings.Fields(r.Ctr("containers", "ls", "-q").OK())), 1)
	r.Eventually("four commands and no more", func() bool { return len(r.PIDs("sleep", "600")) == 4 })
}

func mcpAsking(t *testing.T, r *rig.Rig) {
	a := serveGrant(t, r.Mint("--read", "src", "--may-ask"), "--image", r.Busybox())
	a.refused("read", toolArgs{"path": "docs/guide"}, "call the ask tool for --read docs/guide")
	request := toolArgs{"read": []string{"docs"}, "write": []string{"notes"}, "reason": "to follow the guide", "wait": "1s"}
	pending := a.call("ask", request)
	wantEqual(t, "the state", pending.State, "pending")
	r.Eventually("the approval", func() bool { return r.Grantfs("requests", "approve", pending.ID).Status == 0 })
	wantEqual(t, "the guide", a.call("read", toolArgs{"path": "docs/guide"}).Text, "read me\n")
	a.call("write", toolArgs{"path": "notes/a", "text": "noted"})
	wantEqual(t, "the guide in a sandbox", a.call("run", toolArgs{"command": "cat docs/guide"}).Stdout, "read me\n")
	request["wait"] = "1m"
	again := a.call("ask", request)
	wantEqual(t, "the same call again", again.ID+again.State, pending.ID+"approved")
	me := a.call("whoami", nil)
	wantEqual(t, "what the grant reads", fmt.Sprint(me.Grant.Allow), "[src docs notes]")

	// A client that gives up on a call, and makes it again, has made one request.
	request = toolArgs{"egress": []string{"example.test"}, "reason": "why not", "wait": "1m"}
	impatient, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	a.start(impatient, "ask", request)
	r.Eventually("the request", func() bool { return strings.Contains(r.Grantfs("requests", "ls").OK(), "example.test") })
	giveUp()
	logged := regexp.MustCompile(`ask --egress example.test +\(request \w+ is pending`)
	r.Eventually("the log to name the request", func() bool { return logged.MatchString(r.Grantfs("runs", "show", me.Run).OK()) })
	request["wait"] = "1s"
	pending = a.call("ask", request)
	wantEqual(t, "the requests", strings.Count(r.Grantfs("requests", "ls").OK(), "example.test"), 1)
	r.Grantfs("requests", "deny", pending.ID).OK()
	request["wait"] = "1m"
	wantEqual(t, "the state", a.call("ask", request).State, "denied")
	r.Check(a.Close())
	wantText(t, verifiedReceipt(r, me.Run), `"amended"`, "notes/a", "ask --egress example.test", "request "+pending.ID+" is denied")
}

func mcpRevocation(t *testing.T, r *rig.Rig) {
	// On a busy machine a short grant can run out before its server has started.
	var brief *mcpAgent
	for ttl := 2 * time.Second; brief == nil; ttl *= 2 {
		var err error
		brief, err = tryMCP(t, "grantfs", "mcp", "--grant", r.Mint("--agent", "brief", "--ttl", ttl.String()))
		if err != nil && ttl > 30*time.Second {
			t.Fatalf("cannot connect: %v", err)
		}
	}
	token := r.Mint("--read", "src", "--read", "docs")
	a := serveGrant(t, token, "--image", r.Busybox())
	a.refused("delegate", toolArgs{"agent": "helper", "write": []string{"src"}}, "parent")
	a.refused("delegate", toolArgs{"agent": "helper", "ttl": "soon"}, "not a length of time")
	child := serveGrant(t, a.call("delegate", toolArgs{"agent": "helper", "read": []string{"src"}, "ttl": "10m", "memory": "1Gi"}).Token)
	child.call("read", toolArgs{"path": "src/a"})
	child.refused("read", toolArgs{"path": "docs/guide"}, "not found")
	run := a.call("whoami", nil).Run

	running := a.start(t.Context(), "run", endlessCommand("revoked"))
	awaitKey(r, "outputs/revoked")
	r.Grantfs("grant", "revoke", token).OK()
	child.refused("read", toolArgs{"path": "src/a"}, "revoked")
	wantEqual(t, "the sandbox's status", (<-running).Status, 77)
	for tool, in := range map[string]toolArgs{
		"list": nil, "search": nil, "whoami": nil, "run": {"command": "true"}, "delegate": {"agent": "helper"},
		"write": {"path": "outputs/late", "text": "x"},
	} {
		a.refused(tool, in, "revoked")
	}
	wantEqual(t, "the server's end", fmt.Sprint(a.Close()), "exit status 77")
	wantText(t, r.Grantfs("runs", "show", run).OK(), "exit 77, revoked")
	wantText(t, verifiedReceipt(r, run), `"delegated"`)
	r.Grantfs("mcp", "--grant", token).Exits(77, "revoked")

	// A session whose grant runs out finishes its run without any call, and refuses later calls with that reason.
	r.Eventually("the run to end", func() bool {
		runs := r.Grantfs("runs", "ls", "--agent", "brief", "--limit", "1").OK()
		return strings.Contains(runs, "expired")
	})
	brief.refused("list", nil, "expired")
}

func mcpInside(t *testing.T, r *rig.Rig) {
	a := startMCP(t, "grantfs", "run", "-i", "--grant", r.Mint("--read", "src", "--may-ask"), r.Busybox(), "--",
		"sh", "-c", "echo x > outputs/inside; cat docs/guide; exec grantfs mcp")
	a.offers("ask delegate spawn sync whoami?")
	child := a.call("spawn", toolArgs{"command": "cat src/a; cat docs/guide", "agent": "reviewer", "read": []string{"src"}})
	wantEqual(t, "the child", fmt.Sprint(child.Status, " ", child.Stdout), "1 one\n")
	wantText(t, fmt.Sprint(a.call("whoami", nil).Refusals), "docs")
	a.call("sync", nil)
	r.Holds("outputs/inside", "x\n")
	r.Grantfs("grant", "verify", a.call("delegate", toolArgs{"agent": "helper", "read": []string{"src"}}).Token, "--agent", "helper", "--read", "src/a").OK()
	pending := a.call("ask", toolArgs{"read": []string{"docs"}, "reason": "to follow the guide", "wait": "1s"})
	r.Eventually("the approval", func() bool { return r.Grantfs("requests", "approve", pending.ID).Status == 0 })
	wantEqual(t, "the state", a.call("ask", toolArgs{"read": []string{"docs"}, "reason": "to follow the guide"}).State, "approved")
	r.Check(a.Close())
}

func TestMCPWithoutRootAndFromAfar(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: tlsConfig(tlsAddress), Files: tlsFiles(t)})
	admit(r, rig.Agent, "")
	r.WriteFile("/etc/grantfs/remote.yaml", remoteNode(tlsAddress))
	r.Grantd.Restart()
	r.Put("src/a", "text")
	home := r.TempDir()
	r.Sh(home, `cp "$(command -v grantfs)" .`).OK()
	nobody := func(args ...string) []string {
		return append([]string{"setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups", home + "/grantfs", "mcp", "--grant"}, args...)
	}

	own := r.Mint("--agent", "nobody", "--write", "src")
	local := startMCP(t, nobody(own)...)
	local.call("write", toolArgs{"path": "src/local", "text": "by nobody"})
	r.Command(nobody(r.Mint())...).Run().Exits(1, "its audience is builder, and you are nobody")
	r.Command(nobody(own, "--image", r.Busybox())...).Run().Exits(1, "cannot reach containerd", "without --image")

	remote := serveGrant(t, r.Mint("--read", "src"), "--config", "/etc/grantfs/remote.yaml", "--image", r.Busybox())
	wantEqual(t, "a remote command", remote.call("run", toolArgs{"command": "cat src/local"}).Stdout, "by nobody")

	// A call that is made while grantd is away reaches the log when it is back.
	r.Grantd.Stop()
	remote.refused("delegate", toolArgs{"agent": "helper"}, "cannot reach grantd")
	r.Grantd.Start()
	wantEqual(t, "a read after grantd's restart", remote.call("read", toolArgs{"path": "src/a"}).Text, "text")
	wantText(t, r.Grantfs("runs", "show", remote.call("whoami", nil).Run).OK(), "delegate helper  (failed: cannot reach grantd")
}
