package rig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Suite is a package's tests, ready to run in a guest. There each starts a rig of its own, on the guest's kernel, cgroups and
// packages.
type Suite struct {
	v *VM
	// command starts the test binary in its package's directory.
	command string
}

// NewSuite compiles the tests of a directory of the checkout, and boots a system that also has the rig's packages. The guest
// takes from the host the binaries under test, Go, and the tools that no package has.
func NewSuite(t T, system System, dir string) *Suite {
	t.Helper()
	system.Name += "-rig"
	out, err := exec.Command("go", "env", "GOROOT", "GOCACHE", "GOMODCACHE").Output()
	if err != nil {
		t.Fatalf("rig: go env: %v", err)
	}
	goDirs := strings.Split(strings.TrimSpace(string(out)), "\n")
	v := NewVM(t, system, append(goDirs, cacheDir, Source())...)
	program, err := exec.LookPath("grantfs")
	v.host.Check(err)
	binary := quote(filepath.Join(v.Dir, "suite"))
	v.host.Script(Source(), "CGO_ENABLED=0 go test -c -o "+binary+" ./"+dir).untimed().Run().OK()
	v.Sh(fmt.Sprintf(`systemctl stop containerd; cp %s /var/tmp/suite
		mount --bind / %[2]s/distro; mount --bind / %[2]s/postgres
		mkdir /var/tmp/{upper,work}; mount -t overlay -o lowerdir=%[3]s,upperdir=/var/tmp/upper,workdir=/var/tmp/work cache %[3]s`,
		binary, cacheDir, quote(goDirs[1]))).OK()
	// Debian 13 keeps /tmp in memory, and a rig's state belongs on a disk.
	return &Suite{v, fmt.Sprintf("cd %s; TMPDIR=/var/tmp PATH=$PATH:%s/bin GOCACHE=%s GOMODCACHE=%s %s=%s %s=%v /var/tmp/suite",
		quote(filepath.Join(Source(), dir)), quote(goDirs[0]), quote(goDirs[1]), quote(goDirs[2]),
		binVar, filepath.Dir(program), PatienceVar, patience)}
}

// Tests returns the names of the suite's tests.
func (s *Suite) Tests() []string {
	s.v.host.t.Helper()
	return strings.Fields(s.v.Sh(s.command + " -test.list ^Test").OK())
}

// Run runs one test in a process of its own, and fails t with its output unless it passes.
func (s *Suite) Run(t T, name string) {
	t.Helper()
	res := s.v.For(t).Script(s.command + " -test.run " + quote("^"+name+"$")).untimed().Run()
	if res.Status != 0 {
		t.Errorf("status %d\n%s%s", res.Status, res.Stdout, res.Stderr)
	}
}
