package doctor

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/shim/runsc"
)

const shimProgram = "containerd-shim-grantfs-v1"

func examineContainerd(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	const fix = "restart containerd, and read its log"
	var version string
	client, err := launch.Dial(func(string, ...any) {})
	if err == nil {
		defer client.Close()
		version, err = client.Version(ctx)
	}
	if err != nil {
		return after(failed("containerd", err, fix), "snapshotter", "shim", "runc", "runsc")
	}
	findings := []Finding{passed("containerd", "%s at %s", version, client.Address())}
	if name, err := client.Snapshotter(ctx); err != nil {
		findings = append(findings, failed("snapshotter", err, fix))
	} else {
		findings = append(findings, passed("snapshotter", "%s", name))
	}
	path, home, err := searchPathOf(client.Address())
	if err != nil {
		err = fmt.Errorf("cannot learn containerd's PATH: %w", err)
		return append(findings, after(failed("shim", err, "run this as root, outside any container"), "runc", "runsc")...)
	}
	return append(findings, checkShim(path, home), checkRunc(path), checkRunsc(ctx, path))
}

// searchPathOf returns the PATH of the process that listens on a socket, and the directory of its program.
func searchPathOf(socket string) (path, home string, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return "", "", err
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return "", "", err
	}
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", peer.Pid))
	if err != nil {
		return "", "", err
	}
	_, path, _ = strings.Cut("\x00"+string(environment), "\x00PATH=")
	path, _, _ = strings.Cut(path, "\x00")
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", peer.Pid))
	return path, filepath.Dir(program), err
}

// find returns the real path of the first executable of that name in dirs.
func find(name string, dirs []string) (string, error) {
	for _, dir := range dirs {
		if program, err := exec.LookPath(filepath.Join("/", dir, name)); err == nil {
			return filepath.EvalSymlinks(program)
		}
	}
	return "", errors.New(name + " is in none of " + strings.Join(dirs, ", "))
}

// checkShim looks where containerd does: on its PATH, and then beside its own program.
func checkShim(path, home string) Finding {
	shim, err := find(shimProgram, append(filepath.SplitList(path), home))
	if err != nil {
		return failed("shim", err, "install it in one of them, or add its directory to containerd's PATH")
	}
	// The shim binds this program into every sandbox, whose image may have no C library.
	const fix = "install a static grantfs in the shim's directory, as the packages and `make install` do"
	program := filepath.Join(filepath.Dir(shim), "grantfs")
	binary, err := elf.Open(program)
	if err != nil {
		return failed("shim", fmt.Errorf("the shim needs %s: %w", program, err), fix)
	}
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return failed("shim", errors.New(program+" is linked dynamically"), fix)
	}
	return passed("shim", "%s", shim)
}

func checkRunc(path string) Finding {
	runc, err := find("runc", filepath.SplitList(path))
	if err != nil {
		return failed("runc", err, "install runc, or add its directory to containerd's PATH")
	}
	return passed("runc", "%s", runc)
}

// checkRunsc never fails, since a node that refuses --isolation gvisor still runs every other grant.
func checkRunsc(ctx context.Context, path string) Finding {
	program, err := find(runsc.Program, filepath.SplitList(path))
	var printed []byte
	if err == nil {
		printed, err = exec.CommandContext(ctx, program, "--version").Output()
	}
	if err == nil {
		err = runsc.CheckVersion(string(printed))
	}
	if err != nil {
		finding := failed("runsc", fmt.Errorf("grants with --isolation gvisor cannot run here: %w", err), runsc.Hint)
		finding.Status = Skipped
		return finding
	}
	return passed("runsc", "%s", program)
}
