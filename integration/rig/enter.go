package rig

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

// cacheDir holds what `make tools` prepares. It is outside the checkout, so that a fresh clone starts warm.
const cacheDir = "/var/cache/grantfs-test"

// GiteaDir holds Gitea, and its templates unless they are built in.
const GiteaDir = cacheDir + "/gitea"

// SDKDir holds E2B's SDK in node_modules, and a Node for it in env/bin unless the machine's own has to do.
const SDKDir = cacheDir + "/sdk"

// RunscDir holds Debian 13's runsc, and is on the PATH.
const RunscDir = cacheDir + "/runsc"

// distroDir holds the distribution's packages that are unpacked and not installed.
const distroDir = cacheDir + "/distro/usr"

const (
	// binVar names a directory of grantfs binaries to use in place of a build of the checkout.
	binVar       = "GRANTFS_TEST_BIN"
	sourceVar    = "GRANTFS_TEST_SOURCE"
	namespaceVar = "CONTAINERD_NAMESPACE"
)

// foreignVars matches the settings that could lead a tool to something other than the rig, and those
// with which the make that runs the tests would steer any that they run.
var foreignVars = regexp.MustCompile(`^(AWS_|CONTAINERD_|DOCKER_|OTEL_|GRANTD_|NERDCTL_|RCLONE_|GIT_|PG[A-Z]|MAKE|MFLAGS=|XDG_RUNTIME_DIR=|GRANTFS_GRANT=|GRANTFS_NODE_CONFIG=|(?i:\w+_proxy=))`)

// Enter builds the checkout with the given build tags and runs this program again in namespaces of its own, with the
// binaries and the pinned tools on its PATH. It returns only there. Call it first in TestMain or main.
func Enter(tags ...string) {
	if !isolate.Inside() {
		exit(withBinaries(tags, spawn))
	}
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		status = 1
	}
	os.Exit(status)
}

// Source returns the root of the checkout.
func Source() string { return os.Getenv(sourceVar) }

// withBinaries calls run while binVar names a directory of the binaries under test, and sourceVar the checkout.
func withBinaries(tags []string, run func() (int, error)) (status int, err error) {
	if _, err := os.Stat(cacheDir + "/bin/containerd"); err != nil || os.Geteuid() != 0 {
		return 0, errors.New("the rig needs root and its tools\n  hint: run `sudo make tools` once, then run this as root")
	}
	if Source() == "" {
		module, err := exec.Command("go", "env", "GOMOD").Output()
		if err != nil {
			return 0, fmt.Errorf("cannot find the checkout: go env: %w", err)
		}
		os.Setenv(sourceVar, filepath.Dir(string(module)))
	}
	if os.Getenv(binVar) != "" {
		return run()
	}
	bin, err := os.MkdirTemp(cacheDir, "run-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(bin)) }()
	if err := build(Source(), tags, bin); err != nil {
		return 0, err
	}
	os.Setenv(binVar, bin)
	return run()
}

// spawn runs this program in new namespaces, with the binaries and the pinned tools on its PATH.
func spawn() (status int, err error) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); foreignVars.MatchString(setting) {
			os.Unsetenv(name)
		}
	}
	os.Setenv("CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS", "true")
	os.Setenv("PATH", strings.Join([]string{
		os.Getenv(binVar), cacheDir + "/bin", GiteaDir, RunscDir, cacheDir + "/minio", os.Getenv("PATH"), "/usr/sbin", "/sbin", distroDir + "/bin",
	}, ":"))
	// Containers' cgroups are named after their containerd namespace, which keeps concurrent rigs apart.
	os.Setenv(namespaceVar, "grantfs-test-"+strings.ToLower(rand.Text()[:10]))
	return isolate.Spawn(), removeCgroups()
}

// build puts the checkout's binaries in dir. It builds in a shared directory, where the go command skips linking what is
// up to date, and takes hard links, which a later build leaves alone.
func build(source string, tags []string, dir string) error {
	shared := filepath.Join(cacheDir, strings.Join(append([]string{"build"}, tags...), "-"))
	if err := errors.Join(os.MkdirAll(shared, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	lock, err := os.Open(shared)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags="+strings.Join(tags, ","), "-o", shared+"/", "./cmd/...")
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build grantfs: %w\n%s", err, out)
	}
	names, err := lock.Readdirnames(0)
	for _, name := range names {
		err = errors.Join(err, os.Link(filepath.Join(shared, name), filepath.Join(dir, name)))
	}
	return err
}
