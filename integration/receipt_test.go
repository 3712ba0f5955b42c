package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// verifiedReceipt verifies a run's receipt with the public keys alone, and returns its text.
func verifiedReceipt(r *rig.Rig, run string) string {
	return r.Sh(r.TempDir(), `grantfs keys show --json > keys; grantfs receipt get `+run+` > receipt
		GRANTD_ADDR=/no/grantd grantfs receipt verify receipt --keys keys >&2; cat receipt`).OK()
}

func lastReceipt(r *rig.Rig) *receipt.Receipt {
	var parsed receipt.Receipt
	r.Check(json.Unmarshal([]byte(verifiedReceipt(r, "last")), &parsed))
	return &parsed
}

// wantEvents requires each "KIND SUBJECT", and that those which start with ! are absent.
func wantEvents(t *testing.T, r *receipt.Receipt, want ...string) {
	t.Helper()
	var log []string
	for _, e := range r.Events {
		log = append(log, fmt.Sprint(e.Kind, " ", e.Subject()))
		if stored := e.Kind == receipt.Published || e.Kind == receipt.Captured; stored && len(e.SHA256) != 64 {
			t.Errorf("%s has no SHA-256", e.Path)
		}
	}
	for _, line := range want {
		if event, absent := strings.CutPrefix(line, "!"); slices.Contains(log, event) == absent {
			t.Errorf("want %s in %q", line, log)
		}
	}
}

// Verification applies the grant independently of grantd's own checks, so this makes sure that it accepts honest runs.
func TestReceiptsOfRealRunsVerify(t *testing.T) {
	shared := rig.New(t, rig.Options{})
	for _, name := range []string{"in/a", "in/b", "in/key.pem", "deep/er/old", "deep/er/gone", "deep/er/part", "outputs/theirs"} {
		shared.Put(name, "about "+name)
	}
	scope := []string{"--read", "in", "--write", "deep/er", "--deny", "*.pem", "--scratch", "*.tmp"}

	t.Run("a mount", func(t *testing.T) {
		r := shared.For(t)
		m := r.Mount("--grant", r.Mint(scope...))
		m.Sh(`for i in 1 2 3; do cat in/a; cat in/key.pem || :; touch in/new || :; done
			mkdir -p outputs/d deep/er/empty; echo 1 > outputs/d/mine; echo 1 > outputs/theirs; echo 1 > outputs/doomed
			echo 1 > deep/er/x.tmp; ln -s old deep/er/link; mkfifo deep/er/pipe; echo more >> deep/er/part; rm deep/er/gone
			grantfs sync .
			cat outputs/d/mine; echo 2 >> outputs/theirs; mv outputs/d outputs/e; rm outputs/doomed; mv deep/er/old deep/er/new
			grantfs sync .; chmod 755 outputs/e/mine`).OK()
		m.Unmount().OK()
		got := lastReceipt(r)
		wantEvents(t, got, "read in/a", "!read in/b", "refused in/key.pem", "refused in/new", "published deep/er/link",
			"published deep/er/part", "deleted deep/er/gone", "deleted outputs/doomed", "published outputs/e/mine",
			"skipped deep/er/pipe", "!published deep/er/x.tmp")
		if shown := r.Grantfs("runs", "show", "last").OK(); !strings.Contains(shown, "in/a  (10 B; 3 times)") {
			t.Errorf("the repeats are not counted:\n%s", shown)
		}
	})

	t.Run("a mount that crashed", func(t *testing.T) {
		r := shared.For(t)
		m := r.Mount("--grant", r.Mint(scope...))
		m.Sh(`cat in/b; echo 1 > deep/er/closed; sync deep/er/closed`).OK()
		r.Check(syscall.Kill(m.PID, syscall.SIGKILL))
		r.Eventually("the run is recovered", func() bool { return lastRun(r).Exit != nil })
		got := lastReceipt(r)
		wantEvents(t, got, "read in/b", "published deep/er/closed")
		if got.Run.Exit.Stop != receipt.Crashed {
			t.Errorf("the exit is %+v", got.Run.Exit)
		}
	})

	t.Run("a sandbox under review, and its reviewer", func(t *testing.T) {
		r := shared.For(t)
		token := r.Mint(append(scope, "--mode", "review")...)
		r.Sandbox(token, r.Busybox(), `echo 1 > /tmp/note; echo 1 > /tmp/x.pem; echo 1 > deep/er/held; grantfs sync; cat deep/er/held`).Run().OK()
		run := lastReceipt(r).Run.ID
		capture := "outputs/rootfs/" + run + "/fs/tmp/"
		wantEvents(t, lastReceipt(r), "held deep/er/held", "held "+capture+"note", "held "+capture+"x.pem")

		r.Grantfs("runs", "apply", run).OK()
		verified := r.Sh(r.TempDir(), `for run in $(grantfs runs ls --path deep/er/held | awk 'NR > 1 {print $1}'); do
			grantfs receipt get $run | grantfs receipt verify -; done | grep -c ^verified`).OK()
		if verified != "2" {
			t.Errorf("%s receipts name the file, want the author's and the reviewer's", verified)
		}
		if got := lastReceipt(r); got.Edition < 2 {
			t.Errorf("edition %d does not know of the review", got.Edition)
		} else {
			wantEvents(t, got, "applied deep/er/held")
		}
	})
}
