package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestSecrets(t *testing.T) {
	r := rig.New(t, rig.Options{})
	// Scripts and searches spell the marker in two parts, so that only a secret's value contains it whole.
	const mark = "dummy-" + "MARK"
	set := func(name string, flags ...string) {
		cmd := r.Command(append([]string{"grantfs", "secret", "set", name}, flags...)...)
		cmd.Stdin = strings.NewReader(mark + "-" + name + "\n")
		cmd.Run().OK()
	}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		key := req.Header.Get("Authorization")
		switch {
		case key != "Bearer "+mark+"-tracker":
			w.WriteHeader(http.StatusUnauthorized)
		case req.URL.Path == "/api/moved":
			http.Redirect(w, req, "/api/issues", http.StatusFound)
		default:
			fmt.Fprintln(w, req.URL.Path, key)
		}
	}))
	defer upstream.Close()
	set("asked", "--agent", rig.Agent)
	set("db", "--env", "DB_PASSWORD")
	set("tracker", "--platform", "--upstream", upstream.URL+"/api")
	set("other")
	token := r.Mint("--secret", "asked", "--secret", "db", "--secret", "tracker")

	box := sandboxStart(r, token, "box", `set -e
		grantfs secret get asked > /tmp/asked; echo "password=$DB_PASSWORD" > /root/app.conf; echo fine > /root/plain
		echo ready; read _`, "-e", "DB_PASSWORD=from-the-client")
	inside := func(script string) rig.Result { return r.Nerdctl("exec", "box", "sh", "-c", script) }
	inside(`cat /tmp/asked; echo " $DB_PASSWORD"`).Prints(mark + "-asked " + mark + "-db")
	masked := "/api/issues Bearer " + strings.Repeat("*", len(mark+"-tracker"))
	inside(`wget -qO- $TRACKER_URL/issues`).Prints(masked)
	inside(`wget -qO- $TRACKER_URL/moved`).Prints(masked)
	inside(`wget -qO- "$TRACKER_URL/..;/admin"`).Fails("400")
	inside(`grantfs secret get tracker`).Fails("keeps it out of sandboxes")
	inside(`grantfs secret get other`).Fails("--secret other")
	if env := inside(`env`).OK(); strings.Count(env, mark) != 1 {
		t.Errorf("the environment should hold one value:\n%s", env)
	}

	absent := func(where, text string) {
		t.Helper()
		if strings.Contains(text, mark) {
			t.Errorf("%s holds a secret's value", where)
		}
	}
	onDisk := func() {
		t.Helper()
		// The sandbox's own files, in the upper directory, are the only ones that may hold a value.
		r.Sh("/", `! grep -rl --exclude-dir='*.snapshotter.*' --exclude-dir=rootfs --exclude-dir=mnt -D skip dummy-''MARK /var/lib/containerd /var/lib/nerdctl `+rig.StateDir).Prints("")
	}
	absent("containerd's record", r.Ctr("containers", "info", sandboxInspect(r, "box", ".ID")).OK())
	absent("nerdctl inspect", r.Nerdctl("inspect", "--mode", "native", "box").OK())
	absent("a command line", r.Sh("/", `cat /proc/[0-9]*/cmdline || true`).OK())
	onDisk()

	box.Send("\n")
	box.Wait().OK()
	run := sandboxRuns(r)[0].ID
	capture := "outputs/rootfs/" + run + "/"
	r.Holds(capture+"fs/root/plain", "fine\n")
	if manifest := r.Get(capture + "manifest.json"); !strings.Contains(manifest, "app.conf") {
		t.Errorf("the manifest does not name the file that was left out:\n%s", manifest)
	}
	signed := r.Grantfs("receipt", "get", run).OK()
	for _, want := range []string{"read on demand, from agent builder", "in the variable DB_PASSWORD, from user root", "added to a request for 127.0.0.1"} {
		if !strings.Contains(signed, want) {
			t.Errorf("the receipt lacks %q", want)
		}
	}
	absent("the receipt", signed)
	for _, key := range append(r.Keys(""), r.Keys(".grantfs/")...) {
		absent(key, r.Get(key))
	}
	absent("a log", r.Grantd.Log()+r.Containerd.Log())
	onDisk()

	r.Mount("--grant", token).Sh(`grantfs secret get asked`).Prints(mark + "-asked")
	r.Sandbox(r.Mint("--secret", "unset"), r.Busybox(), "true").Run().Fails("grantfs secret set unset")
}
