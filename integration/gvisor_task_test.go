package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestGVisorLimits(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for name, c := range map[string]struct {
		flag, limit, script string
		want                receipt.Exit
	}{
		"memory": {"--memory", "128Mi", "exec dd if=/dev/zero of=/dev/null bs=400M count=1", receipt.Exit{Workload: 137, Stop: receipt.OutOfMemory}},
		"pids": {"--pids", "20", `(for i in $(seq 30); do sleep 600 & done) || set -- /proc/[0-9]*; exit $#`,
			receipt.Exit{Workload: 19}},
		"named": {"--disk", "8Mi", "head -c 10m /dev/zero > /tmp/big; sleep 60", receipt.Exit{Workload: 137, Stop: receipt.OutOfDisk}},
		"unlinked": {"--disk", "8Mi", "exec 3> /tmp/big; rm /tmp/big; head -c 10m /dev/zero >&3; sleep 60",
			receipt.Exit{Workload: 137, Stop: receipt.OutOfDisk}},
		"workspace": {"--disk", "8Mi", "dd if=/dev/zero of=outputs/big bs=1M count=10 2>&1 | grep -q quota; rm outputs/big", receipt.Exit{}},
	} {
		t.Run(name, func(t *testing.T) {
			r := r.For(t)
			runGVisor(r, mintGVisor(r, c.flag, c.limit), r.Busybox(), "echo work > outputs/"+name+"; "+c.script).Run().Exits(c.want.Workload)
			if exit := *sandboxRuns(r)[0].Exit; exit != c.want {
				t.Errorf("the run ended with %+v, want %+v", exit, c.want)
			}
			r.Holds("outputs/"+name, "work\n")
		})
	}
	box := sandboxStart(r, mintGVisor(r, "--cpus", "0.5"), "box", "echo ready; read _; true", "--rm")
	r.Sh("/sys/fs/cgroup", `groups=/proc/`+sandboxInspect(r, "box", ".State.Pid")+`/cgroup
		cat "cpu$(grep -E ':cpu[,:]' $groups | cut -d: -f3)/cpu.cfs_quota_us" || cut -d' ' -f1 ".$(cut -d: -f3- $groups)/cpu.max"`).Prints("50000")
	r.Nerdctl("update", "--cpus", "0.25", "box").Fails("under gVisor cannot be changed")
	box.Wait().OK()
}

func TestGVisorExec(t *testing.T) {
	const secret = "env-value-0123456789"
	r := rig.New(t, rig.Options{})
	set := r.Command("grantfs", "secret", "set", "first", "--env", "FIRST")
	set.Stdin = strings.NewReader(secret)
	set.Run().OK()
	box := sandboxStart(r, mintGVisor(r, "--secret", "first"), "box", "echo $FIRST ready; read _; true")
	box.Await(secret)
	r.Nerdctl("exec", "box", "sh", "-ec", onGVisor+"; echo $FIRST $PWD; echo work > outputs/a").Prints(secret + " /workspace")
	r.Nerdctl("exec", "box", "sh", "-c", "exit 7").Fails("7")

	id := sandboxInspect(r, "box", ".ID")
	further := r.Command("ctr", "tasks", "exec", "--exec-id", "e", id, "sh", "-c", "trap 'exit 9' USR1; echo ready; while :; do sleep 0.1; done").Start()
	further.Await("ready")
	r.Ctr("tasks", "kill", "--exec-id", "e", "--signal", "USR1", id).OK()
	further.Wait().Exits(9)

	box.Wait().OK()
	r.Holds("outputs/a", "work\n")
	wantEvents(t, lastReceipt(r), "exec "+id)
	r.Sh("/run", "! grep -rlsF -D skip --exclude-dir rootfs "+secret+" containerd").OK()
}

func TestGVisorSignals(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := mintGVisor(r)
	for _, c := range []struct {
		script string
		signal syscall.Signal
		want   int
	}{
		{"trap 'exit 5' TERM; echo ready; sleep 600 & wait", syscall.SIGTERM, 5},
		{"echo ready; exec sleep 600", syscall.SIGTERM, 143},
		{"trap : INT; sh -c 'echo ready; exec sleep 600' || exit 6", syscall.SIGINT, 6},
	} {
		box := runGVisor(r, token, r.Busybox(), c.script).Start()
		box.Await("ready")
		box.Signal(c.signal)
		box.Wait().Exits(c.want)
	}
	terminal := r.Command("script", "-qec", "grantfs run -it --grant "+token+" "+r.Busybox()+
		" -- sh -ec '[ -t 0 ]; echo ready; exec sleep 600'", "/dev/null").Start()
	terminal.Await("ready")
	terminal.Send("\x03")
	terminal.Await("exit 130")
	terminal.Wait().Exits(130)
}

func TestGVisorRevocation(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := mintGVisor(r)
	running := sandboxStart(r, token, "running", "echo work > outputs/running; echo ready; exec sleep 600", "--rm")
	paused := sandboxStart(r, token, "paused", "echo work > outputs/paused; echo ready; exec sleep 600", "--rm")
	r.Nerdctl("pause", "paused").OK()
	r.Grantfs("grant", "revoke", token).OK()
	running.Wait().Exits(receipt.StatusStopped)
	paused.Wait().Exits(receipt.StatusStopped)
	for i, path := range []string{"outputs/paused", "outputs/running"} {
		if _, stored := r.Lookup(path); stored {
			t.Errorf("%s was published", path)
		}
		r.Grantfs("ws", "cat", "--run", sandboxRuns(r)[i].ID, path).Prints("work")
	}
	sandboxNoTrace(r)
}

func TestGVisorFreezesWithoutGrantd(t *testing.T) {
	r := rig.New(t, rig.Options{Node: quickFreeze})
	r.Put("cold/file", "arrived\n")
	box := sandboxStart(r, mintGVisor(r, "--read", "**"), "box", "ls cold >&2; echo ready; read _; cat cold/file > outputs/copy", "--rm")
	r.Grantd.Kill()
	box.Send("\n")
	sandboxAwaitState(r, "box", "paused")
	r.Grantd.Start()
	box.Wait().OK()
	r.Holds("outputs/copy", "arrived\n")
}

func TestGVisorOfAKilledShim(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, name := range []string{"running", "paused"} {
		box := sandboxStart(r, mintGVisor(r), name, "echo kept | tee outputs/"+name+" > /tmp/note; echo ready; exec sleep 600", "--rm")
		if name == "paused" {
			r.Nerdctl("pause", name).OK()
		}
		r.Check(syscall.Kill(r.Shims()[0], syscall.SIGKILL))
		box.Wait().Fails()
		sandboxNoTrace(r)
		r.Holds("outputs/"+name, "kept\n")
		r.Holds("outputs/rootfs/"+sandboxRuns(r)[0].ID+"/fs/tmp/note", "kept\n")
	}
}
