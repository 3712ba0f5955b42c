package integration

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// doctorFinds runs a script that ends in `grantfs doctor`, and requires that just the checks in want do not pass. Each has
// "STATUS: DETAIL; FIX" with the wanted text in it.
func doctorFinds(t *testing.T, r *rig.Rig, script string, want map[string]string) {
	t.Helper()
	res := r.For(t).Sh("/", script+" --json")
	var findings []struct{ Check, Status, Detail, Fix string }
	if err := json.Unmarshal([]byte(res.Stdout), &findings); err != nil || len(findings) != 12 {
		t.Fatalf("want 12 findings from %v", res)
	}
	status := 0
	for _, f := range findings {
		text, listed := want[f.Check]
		if f.Status == "failed" {
			status = 1
		}
		if listed == (f.Status == "ok") || f.Status == "failed" && f.Fix == "" || !strings.Contains(f.Status+": "+f.Detail+"; "+f.Fix, text) {
			t.Errorf("got %+v, want %q", f, text)
		}
	}
	res.Exits(status)
}

// skipping adds to want the checks that are to be skipped.
func skipping(want map[string]string, checks ...string) map[string]string {
	want = maps.Clone(want)
	for _, check := range checks {
		want[check] = "skipped"
	}
	return want
}

func TestDoctor(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const doctor = "grantfs doctor --workspace s3://demo/team"
	type wants = map[string]string
	doctorFinds(t, r, doctor, skipping(wants{"containerd": "start containerd"}, "snapshotter", "shim", "runc", "runsc"))
	r.Containerd.Start()
	doctorFinds(t, r, "grantfs doctor", skipping(wants{"store": "--workspace"}, "store-clock"))
	r.Sh("/", `echo a | grantfs ws put --workspace s3://demo a`).OK()
	doctorFinds(t, r, "grantfs doctor", nil)
	doctorFinds(t, r, doctor, nil)
	if left := r.Keys("team/.grantfs/"); len(left) > 0 {
		t.Errorf("the probe left %q", left)
	}
	r.Grantfs("doctor", "--workspace", "").Exits(2)

	t.Run("kernel", func(t *testing.T) {
		hiding := func(mount string) string { return `unshare --mount sh -ec '` + mount + `; exec "$@"' sh ` + doctor }
		doctorFinds(t, r, "setarch --uname-2.6 "+doctor, wants{"kernel": "boot Linux 6.1"})
		doctorFinds(t, r, hiding("mount --bind /dev/null /dev/fuse"), wants{"fuse": "modprobe fuse"})
		const empty = "mount -t tmpfs none /sys/fs/cgroup"
		doctorFinds(t, r, hiding(empty), wants{"cgroups": "cpu, memory, pids, freezer;"})
		doctorFinds(t, r, hiding(empty+"; echo cpuset cpu pids >/sys/fs/cgroup/cgroup.controllers"), wants{"cgroups": "controllers memory;"})
		doctorFinds(t, r, hiding(empty+"; echo cpu memory pids >/sys/fs/cgroup/cgroup.controllers"), nil)
	})

	t.Run("store", func(t *testing.T) {
		r := r.For(t)
		doctorFinds(t, r, "grantfs doctor --workspace s3://absent", skipping(wants{"store": "create the bucket"}, "store-clock"))
		rule := r.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"), s3proxy.Is(s3proxy.Put))
		doctorFinds(t, r, doctor, skipping(wants{"store": "rights on the bucket"}, "store-clock"))
		rule.Remove()

		rule = r.Proxy.Inject(func(e s3proxy.Exchange) {
			// The proxy adds the store's own Date after this one.
			e.Writer.Header().Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
			e.Forward()
		}, s3proxy.Is(s3proxy.List))
		doctorFinds(t, r, doctor, wants{"store-clock": "behind grantd; set both clocks by NTP"})
		rule.Remove()

		defer r.Proxy.Inject(s3proxy.StripConditions(rig.AccessKey, rig.SecretKey), s3proxy.Is(s3proxy.Put)).Remove()
		doctorFinds(t, r, doctor, wants{"store": "set sole_writer"})
		r.WriteFile("/etc/grantfs/grantd.yaml", "sole_writer: true")
		r.Grantd.Restart()
		doctorFinds(t, r, doctor, nil)
	})

	t.Run("grantd", func(t *testing.T) {
		r := r.For(t)
		rest := []string{"clock", "store", "store-clock"}
		doctorFinds(t, r, "GRANTD_ADDR=/run/absent.sock "+doctor, skipping(wants{"grantd": "start it with"}, rest...))
		r.WriteFile("/run/bad.yaml", "grnatd: x")
		doctorFinds(t, r, doctor+" --config /run/bad.yaml", skipping(wants{"grantd": "line 1: unknown key"}, rest...))
		// Whether /dev/fuse is open to all differs between machines, so this user gets one that is not.
		const asNobody = `install -m 600 /dev/null /run/closed; unshare --mount sh -ec 'mount --bind /run/closed /dev/fuse
			exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"' sh `
		doctorFinds(t, r, asNobody+doctor, skipping(wants{"containerd": "run as root", "store": "takes the role admin", "fuse": "mode 0666"},
			"snapshotter", "shim", "runc", "runsc", "store-clock"))

		// A clock cannot be set for one process, so a stand-in tells another time.
		socket, err := net.Listen("unix", "/run/late.sock")
		r.Check(err)
		late := &httptest.Server{Listener: socket, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(api.Diagnosis{Time: time.Now().Add(-time.Hour), Store: &api.StoreDiagnosis{Conditional: true}})
		})}}
		late.Start()
		defer late.Close()
		doctorFinds(t, r, "GRANTD_ADDR=/run/late.sock "+doctor, wants{"clock": "ahead of grantd; set both", "store-clock": "no Date"})
	})

	t.Run("containerd", func(t *testing.T) {
		r := r.For(t)
		const file = "/etc/containerd/config.toml"
		config, bin := r.ReadFile(file), r.TempDir()
		r.WriteFile(file, strings.Replace(config, "[", `["io.containerd.snapshotter.v1.overlayfs", `, 1))
		r.Containerd.Env = []string{"PATH=" + bin}
		r.Containerd.Restart()
		want := wants{"snapshotter": "disabled_plugins", "shim": "containerd-shim-grantfs-v1 is in none of " + bin, "runc": "install runc"}
		want["runsc"] = "skipped: grants with --isolation gvisor cannot run here"
		doctorFinds(t, r, doctor, want)
		if out := r.Grantfs("doctor").Exits(1).Stdout; !slices.ContainsFunc(strings.Split(out, "\n"), func(line string) bool {
			return strings.HasPrefix(strings.TrimSpace(line), "fix: install runc")
		}) {
			t.Errorf("no fix is shown in:\n%s", out)
		}

		r.WriteFile(file, config+"[plugins.\"io.containerd.snapshotter.v1.overlayfs\"]\nroot_path = \"/dev/null/overlay\"\n")
		r.Containerd.Restart()
		r.Sh(bin, `cp "$(command -v containerd-shim-grantfs-v1)" .; ln -s "$(command -v runc)" "$(command -v runsc)" .`).OK()
		doctorFinds(t, r, doctor, wants{"snapshotter": "did not start", "shim": "install a static grantfs"})

		r.WriteFile(file, config)
		r.Containerd.Restart()
		r.Sh(bin, `ln -s /bin/bash grantfs`).OK()
		doctorFinds(t, r, doctor, wants{"shim": "linked dynamically"})
		r.Sh(bin, `ln -sf "$(command -v grantfs)" .`).OK()
		doctorFinds(t, r, doctor, nil)
	})
}
