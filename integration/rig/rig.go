// Package rig gives an end-to-end test a machine of its own: an empty /run and /var/lib, a writable copy of /etc, an S3
// server behind a proxy, grantd and containerd, each at its default place. It fails the test if anything is left behind.
//
// Those places belong to the process, so it has one rig at a time and its tests do not call t.Parallel.
package rig

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/integration/rig/isolate"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// What every rig starts with.
const (
	Bucket    = "demo"
	Workspace = "s3://" + Bucket
	// Agent is the audience of the tokens that Mint returns.
	Agent = "builder"
	// StateDir is the node's state directory.
	StateDir = "/var/lib/grantfs"
	// GrantdSocket is where grantd listens.
	GrantdSocket = "/run/grantfs/grantd.sock"
)

const faultDir = "/run/faults"

// PatienceVar names the setting that replaces the minute for which the rig waits, as emulation calls for. The default
// timeouts of a command and of a rig grow with it.
const PatienceVar = "GRANTFS_TEST_PATIENCE"

// patience bounds every wait. It is long because test machines are busy, and costs nothing when a test passes.
var patience = func() time.Duration {
	d, err := time.ParseDuration(cmp.Or(os.Getenv(PatienceVar), "1m"))
	if err != nil {
		panic("rig: " + PatienceVar + ": " + err.Error())
	}
	return d
}()

// Options vary a rig. The zero value is grantd on an S3 server behind the proxy, and the pinned containerd.
type Options struct {
	// Builtin makes grantd use its built-in store. The rig then has no Store and no Proxy.
	Builtin bool
	// Store chooses the S3 server. The default is the one that the environment chooses.
	Store s3server.Kind
	// DistroContainerd selects the distribution's containerd and ctr, which are 1.6 on Debian 12.
	DistroContainerd bool
	// Node is the text of /etc/grantfs/node.yaml.
	Node string
	// Grantd is the text of grantd's configuration file.
	Grantd string
	// Files are written before any daemon starts. Their paths lie below /etc, /run or /var/lib.
	Files map[string]string
	// Timeout is when the rig aborts its FUSE mounts and kills its processes, to end a test that hangs. The default
	// is five minutes.
	Timeout time.Duration
}

// Rig is a running machine. Its methods end the test when they fail.
type Rig struct {
	t T
	*machine
}

type machine struct {
	// Dir is a directory on disk for the test's own files.
	Dir string
	// Store, Grantd and Containerd are the daemons. Containerd starts when it is first needed.
	Store, Grantd, Containerd *Daemon
	// Proxy stands between grantd and Store.
	Proxy *s3proxy.Proxy
	// S3 is a plain client of the store, which does not go through Proxy.
	S3 *s3.Client

	storeEnv []string
	before   inventory
	log      buffer
	images   map[string]bool
	kept     []string // mount points that are not leftovers

	mu      sync.Mutex
	started []*Process
	mounts  []*Mount
}

var inUse sync.Mutex

// New starts a rig, which stops with the test. The process must have called Enter.
func New(t T, o Options) *Rig {
	t.Helper()
	if !isolate.Inside() {
		t.Fatalf("rig: call rig.Enter in TestMain")
	}
	if !inUse.TryLock() {
		t.Fatalf("rig: another rig is running; use one for each test or subtest, and no t.Parallel")
	}
	t.Cleanup(inUse.Unlock)
	dependOnSource()
	r := &Rig{t, &machine{images: map[string]bool{}}}
	r.layOut()
	r.before = r.inventory()
	watchdog := time.AfterFunc(cmp.Or(o.Timeout, 5*patience), func() {
		t.Errorf("rig: timed out; aborting mounts and killing processes")
		r.sweep()
	})
	t.Cleanup(func() { watchdog.Stop() })
	t.Cleanup(r.tearDown)

	r.WriteFile("/etc/nerdctl/nerdctl.toml", "cgroup_manager = \"cgroupfs\"\ncni_path = \""+distroDir+"/lib/cni\"\n")
	if o.Node != "" {
		r.SetNode(o.Node)
	}
	for path, text := range o.Files {
		r.WriteFile(path, text)
	}
	r.defineContainerd(o.DistroContainerd)
	r.startServers(o)
	t.Cleanup(r.checkLeftovers)
	return r
}

// For returns the same rig, reporting to a subtest.
func (r *Rig) For(t T) *Rig { return &Rig{t, r.machine} }

// layOut replaces the directories in which the daemons keep their files.
func (r *Rig) layOut() {
	var err error
	r.Dir, err = os.MkdirTemp("", "rig")
	r.Check(err)
	r.t.Cleanup(func() { r.Check(os.RemoveAll(r.Dir)) })
	r.Check(os.Chmod(r.Dir, 0o755))
	r.mountOver("/run", "tmpfs", "tmpfs", 0, "mode=755")
	r.mountOver("/var/lib", r.TempDir(), "", unix.MS_BIND, "")
	for _, dir := range []string{"/run/etc/upper", "/run/etc/work", "/run/lock", faultDir} {
		r.Check(os.MkdirAll(dir, 0o755))
	}
	r.mountOver("/etc", "overlay", "overlay", 0, "lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work")
	for _, dir := range []string{"/etc/grantfs", "/etc/containerd", "/etc/cni", "/etc/mtab"} {
		r.Check(os.RemoveAll(dir)) // in the overlay, to hide the host's own configuration
	}
	r.Check(os.Symlink("/proc/self/mounts", "/etc/mtab")) // fusermount needs it, and a machine with no init may lack it
	r.setenv(fault.DirEnv, faultDir)
}

func (r *Rig) mountOver(dir, source, fstype string, flags uintptr, data string) {
	r.t.Helper()
	if err := unix.Mount(source, dir, fstype, flags, data); err != nil {
		r.t.Fatalf("rig: cannot mount %s on %s: %v", source, dir, err)
	}
	r.t.Cleanup(func() { r.Check(unix.Unmount(dir, unix.MNT_DETACH)) })
	r.Check(unix.Mount("", dir, "", unix.MS_SHARED, ""))
}

func (r *Rig) setenv(name, value string) {
	old := os.Getenv(name)
	os.Setenv(name, value)
	r.t.Cleanup(func() { os.Setenv(name, old) })
}

// dependOnSource lists the checkout's directories. The go command notes that, and so reuses no cached result of a test
// once the source of the binaries has changed.
var dependOnSource = sync.OnceFunc(func() {
	_ = filepath.WalkDir(Source(), func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && strings.HasPrefix(d.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
})

// Check ends the test if err is not nil.
func (r *Rig) Check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

// Eventually polls until done returns true, and ends the test if that takes a minute.
func (r *Rig) Eventually(what string, done func() bool) {
	r.t.Helper()
	if !poll(patience, done) {
		r.t.Fatalf("waited %v for %s", patience, what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// TempDir returns a new directory on disk, which goes with the rig.
func (r *Rig) TempDir() string {
	r.t.Helper()
	dir, err := os.MkdirTemp(r.Dir, "")
	r.Check(err)
	r.Check(os.Chmod(dir, 0o755))
	return dir
}

// WriteFile writes a file, making its directory first.
func (r *Rig) WriteFile(path, text string) {
	r.t.Helper()
	r.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	r.Check(os.WriteFile(path, []byte(text), 0o644))
}

// ReadFile returns a file's content.
func (r *Rig) ReadFile(path string) string {
	r.t.Helper()
	data, err := os.ReadFile(path)
	r.Check(err)
	return string(data)
}

// SetNode replaces /etc/grantfs/node.yaml, for the runs that start from now on.
func (r *Rig) SetNode(yaml string) { r.WriteFile("/etc/grantfs/node.yaml", yaml) }

// EmptyCache empties the node's cache, as an operator may between runs.
func (r *Rig) EmptyCache() { r.Check(os.RemoveAll(StateDir + "/cache")) }

// Arm makes the first process that reaches the named fault.Point kill itself. The result tells whether one has.
func (r *Rig) Arm(point string) (reached func() bool) {
	path := filepath.Join(faultDir, point)
	r.WriteFile(path, "")
	return func() bool {
		_, err := os.Stat(path)
		return err != nil
	}
}

// Disarm undoes Arm.
func (r *Rig) Disarm(point string) { r.Check(os.RemoveAll(filepath.Join(faultDir, point))) }
