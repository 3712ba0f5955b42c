package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestSandboxIsOnRecord(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token, image := r.Mint(), r.Busybox()
	digest := strings.Fields(strings.Split(r.Ctr("images", "ls", "name=="+image).OK(), "\n")[1])[2]
	client, err := api.New(rig.GrantdSocket)
	r.Check(err)

	const script = "echo ready; read _; exit 3"
	box := sandboxStart(r, token, "box", script)
	r.Nerdctl("exec", "box", "false").Exits(1)
	r.Nerdctl("exec", "--privileged", "box", "true").Fails()
	box.Wait().Exits(3)
	first := sandboxRuns(r)[0]
	var got []string
	r.Check(client.Events(t.Context(), first.ID, func(e receipt.Event) error {
		if p := e.Process; p != nil {
			got = append(got, fmt.Sprint(e.Kind, " ", p.Command[len(p.Command)-1], " ", p.Status))
		} else if e.Kind == receipt.Refused {
			got = append(got, "refused "+string(e.Action))
		}
		return nil
	}))
	want := []string{"exec " + script + " 0", "exec false 0", "exited false 1", "refused start", "exited " + script + " 3"}
	if !slices.Equal(got, want) {
		t.Errorf("the log has %q, want %q", got, want)
	}

	r.Nerdctl("start", "box").OK()
	r.Nerdctl("rm", "--force", "box").OK()
	if again := sandboxRuns(r)[0]; again.Follows != (receipt.Link{Run: first.ID, As: receipt.Retry}) {
		t.Errorf("the second run follows %+v", again.Follows)
	}

	r.CtrSandbox(token, image, "true").Run().OK()
	r.Grantfs("run", "--grant", token, image, "--", "true").OK()
	for _, run := range sandboxRuns(r) {
		if run.Image != image || run.ImageDigest != digest {
			t.Errorf("a run has the image %s@%s, want %s@%s", run.Image, run.ImageDigest, image, digest)
		}
	}

	r.Sandbox(token, image, "true", "--privileged").Run().Fails()
	r.Sandbox(token, image, "echo "+token).Run().Fails()
	refused := r.Grantfs("runs", "ls", "--state", "refused", "--json").OK()
	var list []json.RawMessage
	r.Check(json.Unmarshal([]byte(refused), &list))
	if len(list) != 2 || !strings.Contains(refused, "--privileged") || strings.Contains(refused, token) {
		t.Errorf("the refused starts are %s", refused)
	}
}
