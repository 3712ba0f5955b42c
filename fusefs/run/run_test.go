package run

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
	"github.com/grantfs/grantfs/overlaycapture"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandboxOptions has a state directory too deep for a socket's address, and a recovery that does nothing.
func sandboxOptions(t testing.TB, d *grantdtest.Daemon) Options {
	node := d.Node
	node.StateDir = filepath.Join(t.TempDir(), strings.Repeat("deep", 30))
	return Options{
		Node: node, ID: api.NewID(), Token: d.Mint(grant.Scope{Write: []string{"/"}}), Agent: grantdtest.Agent,
		Info: api.RunInfo{Kind: api.KindSandbox}, Program: "true",
	}
}

func start(t testing.TB, o Options) *Run {
	r, err := Start(t.Context(), o)
	must(t, err)
	t.Cleanup(func() { r.Finish(receipt.Exit{}) })
	return r
}

// write uses another process, as the one that serves a mount must not use it.
func write(t testing.TB, path, text string) {
	must(t, exec.Command("timeout", "60", "sh", "-c", `printf %s "$2" > "$1"`, "-", path, text).Run())
}

// addContainer returns the upper directory of a new container.
func addContainer(t testing.TB, r *Run, id, name string) string {
	dir := t.TempDir()
	upper := filepath.Join(dir, "snapshot", "fs")
	must(t, os.MkdirAll(upper, 0o755))
	must(t, r.AddContainer(Container{
		ID: id, Name: name, Overlay: overlaycapture.Overlay{Upper: upper}, Snapshot: filepath.Dir(upper), KeepDir: dir + "/refuge",
	}))
	return upper
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("%s has %v (%v)", dir, left, err)
	}
}

func TestPodCapturesEachContainerAsItExits(t *testing.T) {
	d := grantdtest.Start(t)
	o := sandboxOptions(t, d)
	r := start(t, o)
	first, side := addContainer(t, r, "1", "app"), addContainer(t, r, "2", "side")
	write(t, first+"/note", "first")
	write(t, side+"/note", "side")
	write(t, r.Mountpoint+"/shared", "early")
	if exit := r.FinishContainer("1", receipt.Exit{Workload: 3}); exit.Status() != 3 {
		t.Errorf("the first container's exit is %+v", exit)
	}
	dir := "outputs/rootfs/" + r.ID
	want := []string{"outputs/rootfs/.gitignore", dir + "/app/fs/note", dir + "/app/manifest.json", "shared"}
	if got := d.Paths(); !slices.Equal(got, want) {
		t.Errorf("after the first exit the bucket has %q", got)
	}

	write(t, addContainer(t, r, "3", "app")+"/note", "restarted")
	must(t, os.RemoveAll(filepath.Dir(side))) // as containerd removes a snapshot
	if exit := r.Finish(receipt.Exit{}); exit != (receipt.Exit{}) || r.Finish(receipt.Exit{Workload: 9}) != exit {
		t.Errorf("the run's exit is %+v", exit)
	}
	for name, want := range map[string]string{"app": "first", "side": "side", "app.2": "restarted"} {
		if got, _ := d.Get(dir + "/" + name + "/fs/note"); got != want {
			t.Errorf("the capture of %s has %q", name, got)
		}
	}
	if info, err := os.Lstat(first); err != nil || !info.IsDir() {
		t.Errorf("the container did not get its upper directory back: %v", err)
	}
	wantEmpty(t, filepath.Join(side, "../../refuge"))
	wantEmpty(t, runDir(o.Node.StateDir, ""))
}

func TestSocketAnswersOnlyWhatASandboxMayCall(t *testing.T) {
	d := grantdtest.Start(t)
	o := sandboxOptions(t, d)
	r := start(t, o)
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", socketPath(r.dir.lock))
		},
	}}
	const self = "/v1/runs/self/"
	for _, c := range []struct {
		method, path, body string
		status             int
	}{
		{"POST", self + "whoami", "{}", 200},
		{"POST", self + "sync", "{}", 200},
		{"POST", self + "delegate", `{"agent": "child"}`, 200},
		{"POST", self + "delegate", `{"agent": "child", "parent": "another"}`, 400},
		{"POST", self + "delegate", `{"agent": "child", "scope": {"ttl": "100h"}}`, 403},
		{"POST", self + "ask", `{"id": "` + api.NewID() + `", "scope": {"ttl": "2h"}, "reason": "more"}`, 403},
		{"GET", self + "token", "", 403},
		{"GET", "/v1/runs/" + r.ID + "/token", "", 403},
		{"GET", self + "watch", "", 403},
		{"POST", self + "secrets/unnamed", "{}", 403},
		{"POST", self + "secrets/..%2Ftoken", "{}", 400},
		{"POST", self + "environment", "{}", 403},
		{"POST", self + "unmount", "{}", 403},
		{"POST", self + "finish", "{}", 403},
		{"POST", self + "commit", "{}", 403},
		{"POST", self + "delegate/../../../grants", "{}", 403},
		{"POST", self + "%2e%2e/%2e%2e/grants", "{}", 403},
		{"POST", "/v1/grants", "{}", 403},
	} {
		req, err := http.NewRequestWithContext(t.Context(), c.method, "http://run"+c.path, strings.NewReader(c.body))
		must(t, err)
		resp, err := client.Do(req)
		must(t, err)
		reply, err := io.ReadAll(resp.Body)
		must(t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != c.status || strings.Contains(string(reply), o.Token) {
			t.Errorf("%s %s %.50s: status %d, want %d and no token of the run's: %s", c.method, c.path, c.body, resp.StatusCode, c.status, reply)
		}
	}
}

func TestPublishingCountsAsProgress(t *testing.T) {
	r := start(t, sandboxOptions(t, grantdtest.Start(t)))
	write(t, r.Mountpoint+"/file", "bytes")
	began := time.Now()
	r.Finish(receipt.Exit{})
	if last := r.progress.last.Load(); last == nil || last.Before(began) {
		t.Errorf("the last progress was at %v", last)
	}
}

func TestFailedMountLeavesNothing(t *testing.T) {
	d := grantdtest.Start(t)
	o := sandboxOptions(t, d)
	o.Mountpoint = filepath.Join(t.TempDir(), "absent")
	if _, err := Start(t.Context(), o); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Start gave %v", err)
	}
	wantEmpty(t, runDir(o.Node.StateDir, ""))
	if run, err := d.Client.FindRun(t.Context(), o.ID); err != nil || run.Exit == nil || run.Exit.Status() == 0 {
		t.Errorf("grantd has %+v (%v)", run, err)
	}
	must(t, Abandon(o.Node, o.ID))
}

func TestFreezeThawAndRevocation(t *testing.T) {
	d := grantdtest.Start(t)
	o := sandboxOptions(t, d)
	frozen := make(chan bool, 100)
	o.Node.FreezeAfter, o.Freeze = 1500*time.Millisecond, func(f bool) { frozen <- f }
	r := start(t, o)
	d.Stop()
	if !<-frozen {
		t.Error("the run was thawed before it was frozen")
	}
	d.Restart()
	if <-frozen {
		t.Error("the run was frozen twice")
	}
	_, err := d.Client.Revoke(t.Context(), r.Claims().ID)
	must(t, err)
	<-r.Stopped()
	if exit := r.Finish(receipt.Exit{Workload: 137}); exit != (receipt.Exit{Workload: 137, Stop: receipt.Revoked}) {
		t.Errorf("the exit is %+v", exit)
	}
}

// BenchmarkEmptyRun is what a run adds to a container that does nothing.
func BenchmarkEmptyRun(b *testing.B) {
	o := sandboxOptions(b, grantdtest.Start(b))
	var starting time.Duration
	for b.Loop() {
		o.ID = api.NewID()
		began := time.Now()
		r := start(b, o)
		addContainer(b, r, "1", "")
		starting += time.Since(began)
		r.Finish(receipt.Exit{})
	}
	b.ReportMetric(starting.Seconds()*1000/float64(b.N), "start-ms/op")
}
