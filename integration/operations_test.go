package integration

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

const monitorAddress = "127.0.0.1:9464"

// monitorGet returns the status and body of a page of grantd's monitor.
func monitorGet(r *rig.Rig, path string) (int, string) {
	resp, err := http.Get("http://" + monitorAddress + path)
	r.Check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.Check(err)
	return resp.StatusCode, string(body)
}

func monitorAwaitStatus(r *rig.Rig, path string, want int) {
	r.Eventually(fmt.Sprint(path, " to answer ", want), func() bool {
		status, _ := monitorGet(r, path)
		return status == want
	})
}

// monitorAwait waits until the series that start with prefix exist, and their sum passes a test.
func monitorAwait(r *rig.Rig, prefix string, ok func(float64) bool) {
	r.Eventually("the metric "+prefix, func() bool {
		_, page := monitorGet(r, "/metrics")
		sum, found := 0.0, false
		for line := range strings.SplitSeq(page, "\n") {
			if strings.HasPrefix(line, prefix) {
				value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
				r.Check(err)
				sum, found = sum+value, true
			}
		}
		return found && ok(sum)
	})
}

func equalTo(want float64) func(float64) bool { return func(v float64) bool { return v == want } }

func positive(v float64) bool { return v > 0 }

func awaitLogLine(r *rig.Rig, log func() string, pattern string) {
	line := regexp.MustCompile(pattern)
	r.Eventually("a log line like "+pattern, func() bool { return line.MatchString(log()) })
}

func TestOperations(t *testing.T) {
	files := tlsFiles(t)
	r := rig.New(t, rig.Options{Grantd: tlsConfig(tlsAddress) + "monitor: " + monitorAddress, Files: files})
	r.Grantfs("keys", "show").OK()
	monitorAwaitStatus(r, "/readyz", http.StatusOK)
	const watches = `grantd_calls_open{route="GET /v1/runs/{run}/watch"}`

	t.Run("metrics", func(t *testing.T) {
		r := r.For(t)
		m, _ := mountAll(r, "--agent", "private-agent")
		id := lastRun(r).ID
		m.Sh(`echo 1 > private-a; echo 2 > private-b; grantfs sync`).OK()
		monitorAwait(r, `grantd_changes_total{outcome="published"}`, equalTo(2))
		monitorAwait(r, `grantd_runs{state="running"}`, equalTo(1))
		monitorAwait(r, watches, equalTo(1))
		monitorAwait(r, `grantd_store_requests_total{method="PUT",status="200"}`, positive)
		m.Sh(`echo 3 >> private-a`).OK()
		r.Put("private-a", "theirs")
		m.Unmount().Exits(75)
		monitorAwait(r, `grantd_changes_total{outcome="held"}`, equalTo(1))
		monitorAwait(r, `grantd_runs{state="running"}`, equalTo(0))
		monitorAwait(r, "grantd_receipts_due", equalTo(0))
		monitorAwait(r, watches, equalTo(0))
		for _, line := range []string{`"started a run" run=ID kind=mount`, `"recorded a cut" run=ID published=0 held=1`, `"finished a run" run=ID status=75`} {
			awaitLogLine(r, r.Grantd.Log, `(?m)^time=\S+ level=INFO msg=`+strings.Replace(line, "ID", id, 1))
		}

		r.Sh("/", `for path in private-path v1/runs/private-run v1//private; do
			curl -s --path-as-is -X PRIVATE --unix-socket `+rig.GrantdSocket+` http://grantd/$path; done`).OK()
		monitorAwait(r, `grantd_calls_total{code="not_found",route="/"}`, equalTo(2))
		monitorAwait(r, "grantd_errors_total", equalTo(0))
		_, page := monitorGet(r, "/metrics")
		if text := regexp.MustCompile(`(?i).*(private|demo|` + id + `).*`).FindString(page); text != "" {
			t.Errorf("a user's text is in the metrics: %s", text)
		}
		names := func(text string) []string {
			set := map[string]bool{}
			for _, name := range regexp.MustCompile(`grantd_[a-z_]+`).FindAllString(text, -1) {
				set[regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")] = true
			}
			return slices.Sorted(maps.Keys(set))
		}
		if served, described := names(page), names(r.ReadFile(filepath.Join(rig.Source(), "docs/operations.md"))); !slices.Equal(served, described) {
			t.Errorf("grantd serves %q, and the manual describes %q", served, described)
		}
	})

	t.Run("revocation outlasts the store", func(t *testing.T) {
		r := r.For(t)
		token := r.Mint()
		sandbox := r.Sandbox(token, r.Busybox(), `echo up; sleep 300`).Start()
		sandbox.Await("up")
		id := lastRun(r).ID
		defer r.Proxy.Inject(s3proxy.Reset).Remove()
		listing := r.Command("grantfs", "ws", "ls", "--workspace", rig.Workspace).Start()
		monitorAwait(r, `grantd_store_requests_total{method="GET",status="none"}`, positive)
		awaitLogLine(r, r.Grantd.Log, `level=WARN msg="a call has to be repeated" route=.* run=\w{20} `)
		monitorAwait(r, `grantd_calls_total{code="unavailable"`, positive)
		monitorAwaitStatus(r, "/readyz", http.StatusOK)
		r.Grantfs("grant", "revoke", token).OK()
		awaitLogLine(r, r.Containerd.Log, `msg="stopping the run" run=`+id+` reason=revoked`)
		r.Eventually("the sandbox to die", func() bool { return len(r.PIDs("sleep", "300")) == 0 })
		r.Proxy.Heal()
		sandbox.Wait().Exits(77)
		listing.Wait()
	})

	t.Run("certificate", func(t *testing.T) {
		r := r.For(t)
		serves := func(want string) {
			t.Helper()
			conn, err := tls.Dial("tcp", tlsAddress, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // it is compared whole
			r.Check(err)
			defer conn.Close()
			var got []byte
			for _, c := range conn.ConnectionState().PeerCertificates {
				got = append(got, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
			}
			if string(got) != want {
				t.Errorf("grantd serves\n%swant\n%s", got, want)
			}
		}
		const current = `grantd_file_current{file="certificate"}`
		cert := files[certFile]
		newCert, newKey := grantdtest.Certificate(t)
		chain := newCert + cert
		r.WriteFile(certFile, chain)
		awaitLogLine(r, r.Grantd.Log, `level=ERROR msg="keeping the old certificate".*not a certificate and its key`)
		monitorAwait(r, current, equalTo(0))
		monitorAwait(r, "grantd_errors_total", positive)
		serves(cert)
		r.WriteFile(certFile, chain[:len(chain)-100])
		r.WriteFile(keyFile, newKey)
		awaitLogLine(r, r.Grantd.Log, `ends in the middle of a certificate`)
		serves(cert)
		// Kubernetes replaces a file by changing a link.
		r.WriteFile("/etc/grantfs/next.crt", chain)
		r.Sh("/etc/grantfs", "ln -sf next.crt "+certFile).OK()
		monitorAwait(r, current, equalTo(1))
		serves(chain)
	})

	t.Run("policy", func(t *testing.T) {
		r := r.For(t)
		dir := r.TempDir()
		admit(r, "auditor", "")
		r.WriteFile(dir+"/node.yaml", remoteNode(tlsAddress))
		known := func() bool { return r.Grantfs("--config", dir+"/node.yaml", "runs", "ls").Status == 0 }
		r.Eventually("the new key to work", known)
		r.Check(os.Remove(policyFile))
		monitorAwait(r, `grantd_file_current{file="policy"}`, equalTo(0))
		if !known() {
			t.Error("a policy that cannot be read has replaced the old one")
		}
		r.WriteFile(policyFile, "")
		r.Eventually("the key to stop working", func() bool { return !known() })
	})

	t.Run("shutdown", func(t *testing.T) {
		r := r.For(t)
		r.SetNode(quickFreeze)
		m, _ := mountAll(r)
		id := lastRun(r).ID
		m.Sh(`echo last > last`).OK()
		monitorAwait(r, watches, equalTo(1))
		stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("last"))
		syncing := r.Command("grantfs", "sync", m.Dir).Start()
		r.Eventually("the publish to begin", func() bool { return stall.Hits() > 0 })
		r.Grantd.Signal(syscall.SIGTERM)
		monitorAwaitStatus(r, "/readyz", http.StatusServiceUnavailable)
		monitorAwait(r, watches, equalTo(0))
		monitorAwaitStatus(r, "/healthz", http.StatusOK)
		stall.Remove()
		r.Eventually("grantd to end", func() bool { return !r.Grantd.Running() })
		awaitLogLine(r, r.Grantd.Log, `(?s)msg="shutting down".*msg="recorded a cut" run=`+id+` published=1`)
		r.Holds("last", "last\n")

		mountLog := func() string { return r.ReadFile(rig.StateDir + "/grantfs.log") }
		awaitLogLine(r, mountLog, `level=WARN msg="freezing the run: grantd is silent" run=`+id)
		r.Grantd.Start()
		awaitLogLine(r, mountLog, `level=INFO msg="thawing the run: grantd is back" run=`+id)
		syncing.Wait().OK()
	})

	if strings.Contains(r.Grantd.Log(), "eyJ") {
		t.Error("grantd has logged a token")
	}
}
