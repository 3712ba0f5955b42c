package integration

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/overlaycapture"
)

func TestCapture(t *testing.T) {
	r := rig.New(t, rig.Options{})
	// capture returns the run's id and the names in its capture directory.
	capture := func(script string, scope ...string) (id string, names []string) {
		r.Sandbox(r.Mint(scope...), r.Busybox(), script).Run().OK()
		id = lastRun(r).ID
		for _, key := range r.Keys("outputs/rootfs/" + id) {
			names = append(names, strings.TrimPrefix(key, "outputs/rootfs/"+id+"/"))
		}
		return id, names
	}
	shows := func(id string, words ...string) {
		t.Helper()
		shown := r.Grantfs("runs", "show", id, "--json").OK()
		for _, word := range words {
			if !strings.Contains(shown, word) {
				t.Errorf("the run's record lacks %q:\n%s", word, shown)
			}
		}
	}

	if _, names := capture(`true`); names != nil {
		t.Errorf("a run that changed nothing wrote %q", names)
	}
	if _, names := capture(`echo 1 > /tmp/note`, "--capture", "off"); names != nil {
		t.Errorf("a run with capture off wrote %q", names)
	}

	id, names := capture(`mkdir -p /root/.ssh /app/node_modules /tmp/.grantfs; cd /tmp
		echo note > note; echo secret | tr a-z A-Z > /root/.ssh/id; echo denied > /app/node_modules/key.pem; echo 1 > /app/node_modules/a.js
		ln -s /etc/shadow link; mkfifo fifo; truncate -s 1000G sparse; touch .grantfs/x "$(printf 'bad\377')"`, "--deny", "*.pem")
	if want := []string{"fs/tmp/note", "layer.tar.zst", "manifest.json"}; !slices.Equal(names, want) {
		t.Errorf("captured %q, want %q", names, want)
	}
	shows(id, "/root/.ssh/id", "key.pem", "/tmp/link", "/tmp/fifo", "/tmp/sparse", "/tmp/.grantfs/x", `"/tmp/bad\\xff"`)
	r.Command("grep", "-r", "SECRET", "/var/lib/store", rig.StateDir).Run().Exits(1)

	id, names = capture(`echo 1 > /tmp/note`, "--read", "**", "--mode", "read-only")
	if all := r.Keys("rootfs"); names != nil || all != nil {
		t.Errorf("a read-only run published %q and %q", names, all)
	}
	shows(id, `"held"`, "fs/tmp/note")
}

func TestCaptureWaitsForTheStore(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_deadline: 300ms"})
	sandbox := r.Sandbox(r.Mint(), r.Busybox(), `echo note > /tmp/note`)
	r.Store.Kill()
	sandbox.Run().Exits(75)
	r.Store.Start()
	mountAwaitNoRuns(r)
	r.Holds("outputs/rootfs/"+lastRun(r).ID+"/fs/tmp/note", "note\n")
}

// capturedChanges returns "CHANGE PATH UID:GID" for each entry in the manifest of a capture's directory.
func capturedChanges(r *rig.Rig, dir string) (changes []string) {
	manifest, err := overlaycapture.ReadManifest(strings.NewReader(r.Get(path.Join(dir, overlaycapture.ManifestName))))
	r.Check(err)
	for _, e := range manifest.Entries {
		changes = append(changes, fmt.Sprintf("%s %s %d:%d", e.Change, e.Path, e.UID, e.GID))
	}
	return changes
}
