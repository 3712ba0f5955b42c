package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// System is a disk image that `make test` or `make test-vm` has built.
type System struct{ Name, Arch string }

// The stock systems. Each has systemd, cgroup v2, AppArmor, containerd and sqlite3.
var (
	// Debian12 has Linux 6.1, the oldest that grantfs accepts.
	Debian12 = System{"debian12", runtime.GOARCH}
	// Debian13 also has Docker, which starts when it is first called.
	Debian13 = System{"debian13", runtime.GOARCH}
	// ARM64 is Debian 13 on that architecture, without Docker.
	ARM64 = System{"debian13-arm64", "arm64"}
)

func (s System) file(name string) string { return filepath.Join(cacheDir, "vm-"+s.Name, name) }

// tools returns the directory that holds nerdctl for the system's architecture.
func (s System) tools() string {
	if s.Arch != runtime.GOARCH {
		return cacheDir + "/bin-" + s.Arch
	}
	return cacheDir + "/bin"
}

// kernelOptions make emulation faster. Without tsc=reliable, Linux distrusts the emulated processors' clock, and each reading
// of the time becomes a system call. Units may take any time to start, but their timeouts for stopping stay as they are,
// because tests check them.
const kernelOptions = "loglevel=5 panic=-1 mitigations=off tsc=reliable init_on_alloc=0 cryptomgr.notests " +
	"systemd.show_status=yes systemd.default_timeout_start_sec=infinity"

// emulators holds the command that emulates each architecture, and the name of its serial console. The devices that are
// switched off would only lengthen the boot.
var emulators = map[string]struct{ command, console string }{
	"amd64": {"qemu-system-x86_64 -machine q35,sata=off,smbus=off -cpu qemu64,-svm", "ttyS0"},
	"arm64": {"qemu-system-aarch64 -machine virt -cpu cortex-a72", "ttyAMA0"},
}

// VM is an emulated machine with no network device. Unlike rigs, several can run at once. Its methods end the test when
// they fail.
type VM struct {
	// host runs the commands that reach the guest. It has no daemons.
	host *Rig
	*guest
}

type guest struct {
	System
	// Dir is a directory for the test's own files, which the guest has at the same path.
	Dir string

	shares []share
	qemu   *exec.Cmd
	off    chan struct{}
	// session holds the one SSH connection, which every command shares.
	session *Process
}

// share is a directory of the host that the guest has at the same path.
type share struct {
	dir      string
	writable bool
}

// NewVM boots a fresh copy of a system, which is switched off when the test ends. The guest can read the rig's tools and
// the given directories of the host. The process must have called Enter.
func NewVM(t T, system System, dirs ...string) *VM {
	t.Helper()
	host := &Rig{t, &machine{}}
	if _, err := os.Stat(system.file("disk")); err != nil {
		t.Fatalf("rig: there is no image of %s: %v\n  hint: run `sudo make test-vm`, which builds it", system.Name, err)
	}
	var err error
	host.Dir, err = os.MkdirTemp("", "vm")
	host.Check(err)
	t.Cleanup(func() { host.Check(os.RemoveAll(host.Dir)) })
	v := &VM{host, &guest{System: system, Dir: host.TempDir()}}
	v.shares = []share{{v.Dir, true}, {system.tools(), false}}
	for _, dir := range dirs {
		v.shares = append(v.shares, share{dir, false})
	}
	host.Command("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", system.file("disk"), v.hostFile("disk")).Run().OK()
	t.Cleanup(v.tearDown)
	v.Boot()
	return v
}

// For returns the same VM, reporting to a subtest.
func (v *VM) For(t T) *VM { return &VM{v.host.For(t), v.guest} }

// hostFile returns the path of a file that the guest does not see.
func (v *VM) hostFile(name string) string { return filepath.Join(v.host.Dir, name) }

// Boot switches on a machine that is off, and logs in once systemd has finished starting it.
func (v *VM) Boot() {
	v.host.t.Helper()
	port := v.startEmulator()
	v.host.Check(os.RemoveAll(v.hostFile("ssh")))
	v.session = v.host.Command(v.ssh("-M", "-N", "-p", strconv.Itoa(port), "-o", "StrictHostKeyChecking=no",
		"-o", "UserKnownHostsFile=/dev/null")...).untimed().Start()
	v.host.Eventually("a login to "+v.Name, func() bool {
		_, err := os.Stat(v.hostFile("ssh"))
		return err == nil || v.session.Ended()
	})
	if v.session.Ended() {
		v.host.t.Fatalf("cannot log in to %s: %v", v.Name, v.session.Wait())
	}
	script := []string{"systemctl is-system-running --wait || systemctl --failed >&2"}
	for i, s := range v.shares {
		// The guest may cache a read-only directory, because the files that it uses there do not change.
		cache := map[bool]string{true: "mmap", false: "loose"}[s.writable]
		script = append(script, fmt.Sprintf("mount --mkdir -t 9p -o trans=virtio,msize=512000,cache=%s share%d %s", cache, i, quote(s.dir)))
	}
	v.Sh(strings.Join(script, "\n")).OK()
}

// startEmulator starts QEMU, and returns the port on loopback that leads to the guest's SSH server.
func (v *VM) startEmulator() int {
	v.host.t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	v.host.Check(err)
	defer listener.Close()
	socket, err := listener.File()
	v.host.Check(err)
	defer socket.Close()
	log, err := os.OpenFile(v.hostFile("console.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	v.host.Check(err)
	defer log.Close()

	emulator := emulators[v.Arch]
	args := strings.Fields(emulator.command + ` -accel tcg,thread=multi -smp 2 -m 3072
		-nodefaults -nic none -display none -no-reboot -serial stdio -device virtio-rng-pci -device virtio-serial-pci
		-chardev socket,id=ssh,fd=3,server=on,wait=on,nodelay=on -device virtserialport,chardev=ssh,name=ssh`)
	args = append(args, "-kernel", v.file("kernel"), "-initrd", v.file("initrd"),
		"-append", "console="+emulator.console+" "+kernelOptions,
		"-drive", "if=virtio,format=qcow2,cache=writeback,file="+v.hostFile("disk"))
	for i, s := range v.shares {
		readonly := map[bool]string{true: "off", false: "on"}[s.writable]
		args = append(args, "-virtfs",
			fmt.Sprintf("local,security_model=none,multidevs=remap,mount_tag=share%d,readonly=%s,path=%s", i, readonly, s.dir))
	}
	qemu, off := exec.Command(args[0], args[1:]...), make(chan struct{})
	qemu.Stdout, qemu.Stderr, qemu.ExtraFiles = log, log, []*os.File{socket}
	qemu.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of a terminal's Ctrl-C
	v.host.Check(qemu.Start())
	v.qemu, v.off = qemu, off
	go func() {
		defer close(off)
		_ = qemu.Wait() // the next line records it
		v.host.note("%s is off: %v", v.Name, qemu.ProcessState)
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func (v *VM) ssh(flags ...string) []string {
	return slices.Concat([]string{"ssh", "-F", "none", "-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-S", v.hostFile("ssh")},
		flags, []string{"root@127.0.0.1"})
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// Script prepares a bash script that runs in root's login session and stops at its first failure. It finds nerdctl on its
// PATH. A Process's Signal does not reach it.
func (v *VM) Script(script string) *Cmd {
	return v.host.Command(append(v.ssh(), "set -euo pipefail; PATH=$PATH:"+v.tools()+"; "+script)...)
}

// Sh runs a Script.
func (v *VM) Sh(script string) Result {
	v.host.t.Helper()
	return v.Script(script).Run()
}

// Until repeats a command in the guest until it succeeds.
func (v *VM) Until(command string) {
	v.host.t.Helper()
	v.Sh("until " + command + "; do sleep 0.5; done").OK()
}

// Reboot shuts the machine down with `systemctl reboot`, and boots it again.
func (v *VM) Reboot() {
	v.host.t.Helper()
	v.Sh("systemctl reboot") // the connection may end before the status is sent
	v.host.Eventually(v.Name+" to shut down", func() bool { return closed(v.off) })
	v.CutPower()
	v.Boot()
}

// CutPower ends the machine at once. Whatever it has not written to its disk is lost.
func (v *VM) CutPower() {
	if v.qemu == nil {
		return
	}
	_ = v.qemu.Process.Kill() // it may be off already
	<-v.off
	if v.session != nil {
		<-v.session.done
	}
}

// Console returns all that the guest has written to its serial console, over every boot.
func (v *VM) Console() string {
	text, _ := os.ReadFile(v.hostFile("console.log")) // there is none if QEMU never started
	return string(text)
}

func (v *VM) tearDown() {
	if v.host.t.Failed() {
		if v.session != nil && !v.session.Ended() {
			logs := v.Sh("journalctl --no-pager --lines 80; tail -n 40 " + StateDir + "/grantfs.log")
			v.host.t.Logf("──── the guest's logs\n%s", logs.Stdout)
		}
		v.host.t.Logf("──── commands\n%s\n──── console\n%s", tail(v.host.log.String(), 60), tail(v.Console(), 30))
	}
	v.CutPower()
}
