package integration

import (
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// systemd itself would take over this machine's cgroups, so it runs only in the tests of the package vm.
func TestSystemdUnits(t *testing.T) {
	r := rig.New(t, rig.Options{Builtin: true})
	units := filepath.Join(rig.Source(), "docs/deploy/systemd")
	execStart := func(unit string) []string {
		return strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(r.ReadFile(units + "/" + unit))[1])
	}
	// A setting that systemd does not know gets only a warning.
	r.Sh(units, `unshare --mount sh -ec 'mount --bind "$(dirname "$(command -v grantd)")" /usr/local/bin
		systemd-analyze verify ./*.service' 2>&1 | sed -n '/grant[df]/p'`).Prints("")

	m, _ := mountAll(r)
	m.Sh(`echo kept > note; sync note`).OK()
	mountCutPower(r, m)
	r.Grantd.Kill()

	// The machine boots. Recovery may well be first.
	recovery := r.Command(execStart("grantfs-recover.service")...).Start()
	notices, err := net.ListenPacket("unixgram", "/run/notify")
	r.Check(err)
	defer notices.Close()
	r.Grantd.Args = append([]string{"setpriv", "--bounding-set=-all", "--no-new-privs"}, execStart("grantd.service")...)
	r.Grantd.Env = []string{"NOTIFY_SOCKET=/run/notify"}
	r.Grantd.Start()
	notice := make([]byte, 100)
	r.Check(notices.SetDeadline(time.Now().Add(time.Minute)))
	if n, _, err := notices.ReadFrom(notice); err != nil || string(notice[:n]) != "READY=1" {
		t.Errorf("systemd would hear %q, %v", notice[:n], err)
	}
	recovery.Wait().Exits(0, "recovered")
	r.Holds("note", "kept\n")
}

// mountCutPower ends the last mount together with its standby recovery process, as a reboot would.
func mountCutPower(r *rig.Rig, m *rig.Mount) {
	dir := rig.StateDir + "/runs/" + lastRun(r).ID
	processes := func() []int { return append(r.PIDs("grantfs", "recover", dir), r.PIDs("grantfs", m.Dir)...) }
	r.Check(syscall.Kill(m.PID, syscall.SIGSTOP))
	for _, pid := range processes() {
		r.Check(syscall.Kill(pid, syscall.SIGKILL))
	}
	r.Eventually("the mount's processes to end", func() bool { return len(processes()) == 0 })
}
