// Package runsc lets containerd's runc service drive gVisor's runsc, which takes runc's commands. That service passes
// on no flags, and runsc's defaults lose writes, so it is given a link to this program that adds them.
package runsc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// Program is runsc's name on the PATH, and that of the link.
	Program = "runsc"
	// Oldest is the first release that is known to honour the flags and mount options. runsc ignores an unknown option.
	Oldest = "20240729"
	// Hint tells how to get runsc.
	Hint = "install runsc " + Oldest + " or later on containerd's PATH (Debian 13: apt install runsc)"
)

var flags = []string{
	// By default the root's changes go to an overlay inside gVisor, and its times to a cache. Capture would see neither.
	"--overlay2=none", "--file-access=shared",
	// The workspace changes when other runs publish and when the grant widens.
	"--file-access-mounts=shared",
	// Without this a helper process makes the calls on files, and closes them in batches.
	"--directfs=true",
	// For the run's socket.
	"--host-uds=open",
	// "host" is the sandbox's own network namespace, in which the gateway listens and the packet filter applies.
	"--network=host",
}

// release finds the date in "runsc version release-20240729.0", and in Debian's "runsc version 0.0~20240729.0".
var release = regexp.MustCompile(`^runsc version \S*?(20\d{6})`)

// CheckVersion refuses a runsc that is too old, given what it prints for --version.
func CheckVersion(printed string) error {
	if found := release.FindStringSubmatch(printed); found == nil || found[1] < Oldest {
		line, _, _ := strings.Cut(printed, "\n")
		return api.WithHint(fmt.Errorf("runsc is not a release of %s or later: it says %.80q", Oldest, line), Hint)
	}
	return nil
}

// Link makes the link in a container's bundle, and returns its path.
func Link(bundle string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	link := filepath.Join(bundle, Program)
	return link, os.Symlink(self, link)
}

// IsLink reports whether this process was started through the link.
func IsLink() bool { return filepath.Base(os.Args[0]) == Program }

// Exec replaces this process with runsc. It returns only if that fails.
func Exec() error {
	program, err := exec.LookPath(Program)
	if err != nil {
		return err
	}
	return syscall.Exec(program, slices.Concat([]string{program}, flags, withInnerPidFile(os.Args[1:])), os.Environ())
}

// InnerPidFile returns the file with an exec's pid inside gVisor. pidFile has that of the process that waits for it.
func InnerPidFile(pidFile string) string { return pidFile + ".inner" }

// withInnerPidFile has an exec write its InnerPidFile. Of the commands with a pid file, only exec has --process.
func withInnerPidFile(args []string) []string {
	at := slices.Index(args, "--pid-file")
	if at < 0 || !slices.Contains(args, "--process") {
		return args
	}
	return slices.Insert(args, at, "--internal-pid-file", InnerPidFile(args[at+1]))
}
