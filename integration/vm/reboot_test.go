package vm

import (
	"regexp"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// forced matches what systemd says when a process makes it wait, or has to be killed.
var forced = regexp.MustCompile(`(?m)^.*(Waiting for process:|timed out\. Killing|Killing process|SIGKILL to PID).*`)

// reboot shuts down a machine that is set up only as the package leaves it, with every kind of run under way.
func reboot(t *testing.T, v *rig.VM) {
	const workspace = "s3://demo/reboot"
	noTimedCuts(t, v)
	token := mint(v, workspace, "")
	for name, script := range map[string]string{
		"plain":    `echo plain > plain; echo ready; exec sleep 3600`,
		"graceful": `trap "sleep 1; echo graceful > graceful; exit" TERM; echo ready; sleep 3600 & wait`,
		"deaf":     `trap "" TERM; echo deaf > deaf; echo ready; exec sleep 3600`,
	} {
		v.Sh(nerdctl(token) + " -d --name " + name + " alpine sh -c '" + script + "'").OK()
		v.Until("nerdctl logs " + name + " | grep ready")
	}
	v.Script("grantfs run --grant " + token + " alpine -- sh -c 'echo attached > attached; echo ready; exec sleep 3600'").Start().Await("ready")
	v.Sh(`mkdir /mnt/root; grantfs mount --grant ` + token + ` /mnt/root; echo root > /mnt/root/root`).OK()
	// This program and its mount are in one session, which signals both at once.
	v.Script(`cd /mnt/root; exec 3> open; trap 'trap "" TERM HUP; echo open >&3; exit' TERM HUP; echo ready; sleep 3600 & wait`).Start().Await("ready")
	v.Sh(`useradd --create-home --groups grantfs user
		runuser --login user --command 'mkdir work && grantfs mount --grant ` + mint(v, workspace, "--agent user") + ` work && echo user > work/user'`).OK()

	v.Reboot()

	checkCleanShutdown(t, v, workspace, "plain", "graceful", "deaf", "attached", "root", "open", "user")
	v.Sh("find /home/user/.local/state/grantfs/runs -mindepth 1").Prints("")
	v.Sh("nerdctl rm plain graceful deaf >&2; ctr containers ls --quiet").Prints("")
}

// checkCleanShutdown checks that the last shutdown ended and published every run on a workspace, and left nothing
// to recover. Each of the files must hold its own name.
func checkCleanShutdown(t *testing.T, v *rig.VM, workspace string, files ...string) {
	t.Helper()
	if lines := forced.FindAllString(v.Console()+v.Sh("journalctl --boot -1").OK(), -1); lines != nil {
		t.Errorf("the shutdown was not clean: %q", lines)
	}
	v.Until("journalctl --boot --unit grantfs-recover | grep -E 'recover(ing| in)'")
	v.Sh("find /var/lib/grantfs/runs -mindepth 1").Prints("")
	v.Sh("journalctl --boot --unit grantfs-recover | grep 'nothing to recover'").OK()
	for _, name := range files {
		v.Sh("grantfs ws cat --workspace " + workspace + " " + name).Prints(name)
	}
	ended := slices.DeleteFunc(runs(t, v), func(run api.Run) bool { return run.Workspace.String() != workspace })
	if len(ended) == 0 {
		t.Errorf("there is no run on %s", workspace)
	}
	for _, run := range ended {
		if run.Exit == nil || run.Exit.Unpublished || run.Exit.Stop == receipt.Crashed {
			t.Errorf("the %s %q is %s with %+v", run.Kind, run.Command, run.State, run.Exit)
		}
	}
}
