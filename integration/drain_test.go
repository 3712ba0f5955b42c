package integration

import (
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestDrainEndsAndPublishesEveryRun(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"})
	token := r.Mint("--write", "/")
	sandboxes := []struct {
		name, script string
		status       int
		process      *rig.Process
	}{
		{name: "plain", script: `echo plain > plain; echo ready; exec sleep 300`, status: 137},
		{name: "graceful", script: `trap "sleep 1; echo graceful > graceful; exit 0" TERM; echo ready; sleep 300 & wait`},
		{name: "deaf", script: `trap "" TERM; echo deaf > deaf; echo ready; exec sleep 300`, status: 137},
	}
	for i := range sandboxes {
		box := &sandboxes[i]
		box.process = r.Command("grantfs", "run", "--grant", token, r.Busybox(), "--", "sh", "-c", box.script).Start()
		box.process.Await("ready")
	}
	m := r.Mount("--grant", token)
	m.Sh("echo mounted > mounted").OK()
	r.Command("setpriv", "--reuid", "1000", "grantfs", "drain").Run().Fails("only root", "sudo")

	r.Grantfs("drain").Exits(0, "waiting for "+lastRun(r).ID)

	r.Holds("mounted", "mounted\n")
	if exit := lastRun(r).Exit; m.Mounted() || *exit != (receipt.Exit{Stop: receipt.Shutdown}) {
		t.Errorf("the mount is still there, or ended with %+v", exit)
	}
	r.Ctr("containers", "ls", "--quiet").Prints("")
	for _, box := range sandboxes {
		r.Holds(box.name, box.name+"\n")
		box.process.Wait().Exits(box.status, "shut down or drained")
	}
}

func TestDrainLeavesAStalledPublishToRecovery(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"})
	m, _ := mountAll(r)
	m.Sh("echo kept > note").OK()
	r.Grantd.Kill()

	r.Grantfs("drain").OK()

	if m.Mounted() {
		t.Error("the mount is still there")
	}
	r.Grantd.Start()
	r.Grantfs("recover").OK()
	r.Holds("note", "kept\n")
	if exit := lastRun(r).Exit; exit.Stop != receipt.Shutdown {
		t.Errorf("the run ended with %+v", exit)
	}
}
