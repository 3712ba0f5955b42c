package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestRecoverAfterReboot(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("open", "good")
	live, _ := mountAll(r)
	live.Sh(`echo live > live`).OK()
	m, _ := mountAll(r)
	m.Sh(`echo closed > closed; sync closed`).OK()
	open := mountHoldOpen(r, m, "open")
	id := lastRun(r).ID
	dir := rig.StateDir + "/runs/" + id

	mountCutPower(r, m)
	open.Wait()
	r.Grantd.Kill()
	r.Grantfs("recover", "--timeout", "2s").Exits(75, "cannot finish run", "grantd")
	if m.Mounted() {
		t.Error("the dead mount waits for grantd")
	}

	record := r.ReadFile(dir + "/record")
	r.WriteFile(dir+"/record", strings.Replace(record, `"version":1`, `"version":2`, 1))
	r.Grantfs("recover").Exits(75, "version 2")
	r.WriteFile(dir+"/record", record+"\n{\"ending\":{\"workl") // torn by the power cut
	r.Check(os.Mkdir(rig.StateDir+"/runs/debris", 0o700))

	recovering := r.Command("grantfs", "recover").Start()
	r.Grantd.Start()
	recovering.Wait().Exits(0, "recovered")
	r.Grantfs("recover").Exits(0, "nothing to recover")
	r.Holds("closed", "closed\n")
	r.Holds("open", "good")
	if exit := lastRun(r).Exit; *exit != (receipt.Exit{Stop: receipt.Crashed, Unpublished: true}) {
		t.Errorf("the run's exit is %+v", exit)
	}
	r.Grantfs("runs", "apply", id).OK()
	r.Holds("open", "half")
	if _, published := r.Lookup("live"); published {
		t.Error("recover touched a live run")
	}
}

func TestRecoverSparesANewerMount(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m, token := mountAll(r)
	m.Sh(`echo 1 > first`).OK()
	reached := r.Arm("recover-opened")
	r.Check(syscall.Kill(m.PID, syscall.SIGKILL))
	r.Eventually("the recovery to die", reached)
	r.Grantfs("mount", "--grant", token, m.Dir).OK()
	r.Grantfs("recover").OK()
	m.Sh(`grantfs sync; cat first`).Prints("1")
}

func TestRecoverGivesAKeptContainerItsFilesBack(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	const script = `cat /tmp/note || { echo kept > /tmp/note; echo written; sleep 300; }`
	id := r.Nerdctl(append(append([]string{"run", "-d", "--net", "none"}, rig.GrantFlags(token)...), r.Busybox(), "sh", "-c", script)...).OK()
	r.Eventually("the container to write", func() bool { return strings.Contains(r.Nerdctl("logs", id).Stdout, "written") })
	run := lastRun(r).ID
	r.Check(syscall.Kill(r.Shims(id)[0], syscall.SIGKILL))
	mountAwaitNoRuns(r)
	r.Holds("outputs/rootfs/"+run+"/fs/tmp/note", "kept\n")
	r.Nerdctl("start", "--attach", id).Prints("kept")
}
