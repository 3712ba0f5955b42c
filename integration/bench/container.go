package main

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/integration/rig"
)

// openSandbox runs the scripts in a sandbox.
func openSandbox(s *session) {
	startShell(s, rig.GrantFlags(mint(s)))
	s.server = s.r.Shims()[0]
	s.flush = func() { s.run("grantfs sync") }
}

// openContainer runs them in the same container under the stock shim, with a local directory as its workspace.
func openContainer(s *session) {
	startShell(s, []string{"--volume", s.dir + ":/workspace"})
}

// serveScripts runs each script of its input, which ends in a NUL. It answers with the output and the status, each ending
// in a NUL too. An exec for each script would take longer than some rows do.
const serveScripts = `while read -rd '' script; do bash -euo pipefail -c "$script" </dev/null; printf '\0%d\0' $?; done`

// startShell starts the container in which the session's scripts run. A sandbox may mount nothing of the node, so the
// fixtures are copied to a tmpfs.
func startShell(s *session, flags []string) {
	const name = "bench"
	args := slices.Concat(strings.Fields("nerdctl run --rm --net none --interactive --workdir /workspace --name "+name), flags,
		[]string{"--tmpfs", fixtures(), "--env", "FIXTURES=" + fixtures(), "--env", "PEER=" + s.peer.name})
	for _, setting := range gitEnv {
		args = append(args, "--env", setting)
	}
	output, input, err := os.Pipe()
	s.r.Check(err)
	cmd := s.r.Command(append(args, s.r.Prepared(cmp.Or(s.row.root, "debian")), "bash", "-c", serveScripts)...)
	cmd.Timeout, cmd.Stdout = timeout, input
	container := cmd.Start()

	replies := bufio.NewReader(output)
	next := func() string {
		text, _ := replies.ReadString(0) // a container that has ended gives no status
		return strings.TrimSuffix(text, "\x00")
	}
	s.run = func(script string) string {
		container.Send(script + "\x00")
		printed := next()
		if status := next(); status != "0" {
			s.r.Check(fmt.Errorf("%s\nstatus %q\nstdout: %s\nstderr: %s", script, status, printed, container.Output()))
		}
		return strings.TrimSpace(printed)
	}
	s.copyFixtures = func(script string) {
		for _, fixture := range makeFixtures(s.r, script) {
			shell(s.r, fixtures(), "tar -c "+fixture+" | nerdctl exec -i "+name+" tar -xC $FIXTURES").Run().OK()
		}
	}
	s.close = func() {
		defer output.Close()
		container.Wait().OK()
	}
	s.r.Check(input.Close()) // or a container that fails to start would never end the output
	s.run("true")
	s.shell = s.r.PIDs("bash", serveScripts)[0]
}
